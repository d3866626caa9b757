"""Turns the forms that the standard allows into the one form that an op's attribute has."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ringleader.core.dtypes import DType, as_dtype
from ringleader.core.errors import InvalidTypeError
from ringleader.core.text import quoted


def integers(value: Any, name: str) -> tuple[int, ...]:
    """Read one integer, or several."""
    if type(value) is int:
        return (value,)
    try:
        several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        return tuple(map(operator.index, value if several else [value]))
    except TypeError:
        raise InvalidTypeError(f"{name} must be made of integers, not {quoted(value)}") from None


def integer(value: Any, name: str) -> int:
    """Read one integer."""
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{name} must be an integer, not {quoted(value)}") from None


def axes(value: Any) -> tuple[int, ...] | None:
    """Read an axis, several, or None for all."""
    return None if value is None else integers(value, "axis")


def dtype_or(dtype: Any, default: Any = np.float64) -> DType:
    """Read an optional dtype."""
    return as_dtype(default if dtype is None else dtype)
