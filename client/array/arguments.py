"""Turns the forms that the standard allows into the one form that an op's attribute has."""

from typing import Any

import numpy as np

from ringleader.core.arguments import integers
from ringleader.core.dtypes import DType, as_dtype


def axes(value: Any) -> tuple[int, ...] | None:
    """Read an axis, several, or None for all."""
    return None if value is None else integers(value, "axis")


def dtype_or(dtype: Any, default: Any = np.float64) -> DType:
    """Read an optional dtype."""
    return as_dtype(default if dtype is None else dtype)
