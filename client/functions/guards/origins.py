"""Whose code a module is, which decides how much of what it reads can affect a trace."""

import enum
import functools
import os
import sys


class Origin(enum.Enum):
    """A kind of module."""

    # The program and the packages that it installed. All that they read counts.
    PROGRAM = enum.auto()
    # The standard library and NumPy. What they read of the program's arguments counts.
    STANDARD = enum.auto()
    # Those that report or import. Nothing counts until they return, whatever they call.
    SILENT = enum.auto()
    RINGLEADER = enum.auto()


_SILENT = {
    *("_frozen_importlib", "_frozen_importlib_external", "importlib", "zipimport"),
    *("bdb", "linecache", "logging", "pdb", "traceback", "warnings"),
}


@functools.cache
def of(module: str | None) -> Origin:
    """Classify a module by its name."""
    package = str(module).partition(".")[0]
    if package == "ringleader":
        return Origin.RINGLEADER
    # A named tuple's `__new__` has globals of its own.
    if package == "numpy" or package.startswith("namedtuple_"):
        return Origin.STANDARD
    if package not in sys.stdlib_module_names:
        return Origin.PROGRAM
    # A program may have a `code.py` of its own.
    file = getattr(sys.modules.get(package), "__file__", None)
    if file and file.endswith(".py") and not file.startswith(os.path.dirname(os.__file__)):
        return Origin.PROGRAM
    return Origin.SILENT if package in _SILENT else Origin.STANDARD
