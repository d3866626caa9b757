"""Turns the forms that the standard allows into the one form that an op's attribute has."""

import sys
from typing import Any

import numpy as np

from ringleader.core.arguments import integer, integers
from ringleader.core.dtypes import DType, as_dtype


def axes(value: Any) -> tuple[int, ...] | None:
    """Read an axis, several, or None for all."""
    return None if value is None else integers(value, "axis")


def diagonal_offset(value: Any, name: str) -> int:
    """Read which diagonal is meant. All that lie past every possible matrix are alike."""
    return max(-sys.maxsize, min(integer(value, name), sys.maxsize))


def dtype_or(dtype: Any, default: Any = np.float64) -> DType:
    """Read an optional dtype."""
    return as_dtype(default if dtype is None else dtype)
