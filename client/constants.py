"""Turns users' arrays, lists and numbers into arrays that nobody else holds."""

import functools
from typing import Any

import numpy as np

from ringleader.client.values import LocalValue, Value
from ringleader.core import dtypes
from ringleader.core.conversion import convert
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import translate

SCALARS = (bool, int, float, complex)
_WIDEST = (np.dtype(np.int64), np.dtype(np.uint64))


def snapshot(source: Any, dtype: DType | None = None) -> Array:
    """Copy an array, a number or nested lists, so that later changes to them do not matter.

    A pandas frame is a matrix, whatever its columns are called, as it is to scikit-learn.
    """
    try:
        with np.errstate(all="ignore"):
            array = convert(source, dtype, copy=True, column_names=True)
    except (ValueError, TypeError, OverflowError, BufferError) as error:
        raise translate(error) from None
    return dtypes.packed(array)


def scalar_beside(number: complex, dtype: DType, any_integer: bool = False) -> Value:
    """Return a Python number in `dtype`, or in the narrowest that is of a high enough kind."""
    # 0.0 and -0.0 are equal, so a cache would take one for the other.
    cacheable = isinstance(number, int) or (isinstance(number, float) and number != 0)
    return (_cached_scalar if cacheable else _scalar)(number, dtype, any_integer)


def scalar_dtype(number: complex, dtype: DType) -> DType:
    """Return the dtype that a Python number takes beside `dtype`."""
    if dtypes.is_string(dtype):
        return np.result_type(number)
    if dtypes.is_bfloat16(dtype):
        return np.dtype(np.complex64) if isinstance(number, complex) else dtype
    return np.result_type(dtype, number)


def _scalar(number: complex, dtype: DType, any_integer: bool) -> Value:
    dtype = scalar_dtype(number, dtype)
    if any_integer and type(number) is int and dtype.kind in "iu":
        fits = (d for d in (dtype, *_WIDEST) if np.iinfo(d).min <= number <= np.iinfo(d).max)
        dtype = next(fits, np.dtype(np.float64))
    return LocalValue.of(snapshot(number, dtype))


_cached_scalar = functools.lru_cache(maxsize=1024, typed=True)(_scalar)
