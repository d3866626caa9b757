"""A second back end for the GPU tests: the part of CuPy that ringleader uses, with no GPU.

It is as strict as a GPU in what a mistake could turn on. NumPy cannot read its arrays, and they mix
neither with NumPy's nor with another device's. Its streams run on threads, so a missing wait gives
wrong numbers. Its memory runs out. Where CuPy silently differs from NumPy, so does this.
"""

import contextlib
import os

from cupy import cuda, fft
from cupy.arrays import array, asarray, ascontiguousarray, asnumpy, empty, from_dlpack, ndarray
from cupy.cuda.memory import get_default_memory_pool
from cupy.functions import find as __getattr__

IS_FAKE = True

# CuPy's import makes its folder for kernels. This one fails likewise under a file, but makes none.
_folder = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
with contextlib.suppress(FileNotFoundError):
    os.stat(_folder)

__all__ = [
    "__getattr__",
    "array",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "cuda",
    "empty",
    "fft",
    "from_dlpack",
    "get_default_memory_pool",
    "ndarray",
]
