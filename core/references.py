"""Tells when an object may be changed in place, because nothing else could see it change."""

import sys
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray


def _count(look_up: Callable[[], object]) -> int:
    return sys.getrefcount(look_up())


_example = SimpleNamespace(held=object())
# Measured, because Python versions differ in how many references a call adds.
_ONE_HOLDER = _count(lambda: _example.held)


def has_one_holder(look_up: Callable[[], object]) -> bool:
    """Whether only the place that `look_up` reads refers to its object.

    It takes a function because an argument would be one more reference.
    """
    return _count(look_up) <= _ONE_HOLDER


def is_private(look_up: Callable[[], GpuArray]) -> bool:
    """Whether an array has one holder, and writable memory that no other array shares."""
    if not (look_up().flags.owndata and has_one_holder(look_up)):
        return False
    if isinstance(look_up(), np.ndarray):
        return bool(look_up().flags.writeable)
    # CuPy says that any array but a view owns its data, even one that came through DLPack.
    return (
        isinstance(look_up().data.mem, cuda.cupy().cuda.memory.PooledMemory)
        and has_one_holder(lambda: look_up().data)
        and has_one_holder(lambda: look_up().data.mem)
    )
