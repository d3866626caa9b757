"""The native core. It is declared here because pyproject.toml cannot find NumPy's headers."""

from glob import glob

import numpy
from setuptools import Extension, setup

NATIVE = "collective/engine/native"
# -fno-trapping-math lets the compiler vectorise min and max, and changes no result. -flto lets it
# inline a small call's path across files.
FLAGS = ["-O3", "-flto=auto", "-std=gnu11", "-fno-trapping-math", "-fvisibility=hidden", "-Wall"]

native_core = Extension(
    "ringleader.collective.engine._native",
    sources=sorted(glob(f"{NATIVE}/*.c")),
    depends=sorted(glob(f"{NATIVE}/*.h")),
    include_dirs=[numpy.get_include()],
    libraries=["m"],
    extra_compile_args=FLAGS,
    extra_link_args=FLAGS,
    optional=True,
)
setup(ext_modules=[native_core])
