"""Medians and quantiles, with NumPy's signatures. They sort, and then pick elements."""

import math
from typing import Any

import numpy as np

from ringleader.client.array import statistics
from ringleader.client.array.arguments import axes as read_axes
from ringleader.client.array.elementwise import isnan, where
from ringleader.client.array.manipulation import (
    broadcast_to,
    moveaxis,
    reshape,
    take,
    take_along_axis,
)
from ringleader.client.array.promotion import astype
from ringleader.client.array.searching import sort
from ringleader.client.tensors.tensor import Tensor, copy_of, known_shape, tensor_of
from ringleader.core.dtypes import Array, DType, accumulator, is_bfloat16, is_inexact
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, translate
from ringleader.core.ops import rules
from ringleader.core.text import listing, quoted

_ROUNDINGS: dict[str, Any] = {"lower": np.floor, "higher": np.ceil, "nearest": np.round}
METHODS = ("linear", "midpoint", *_ROUNDINGS)


def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the middle element, or the mean of the middle two. It is NaN if any element is."""
    return _median(tensor_of(x), axis, keepdims, skip_nan=False)


def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the `median` of the elements that are not NaN."""
    return _median(tensor_of(x), axis, keepdims, skip_nan=True)


def quantile(
    x: Any, q: Any, /, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Return what a fraction `q` of the elements lie below. The axes of `q` come first.

    Between two elements, `method` is "linear", "midpoint", "lower", "higher" or "nearest".
    """
    return _quantile(tensor_of(x), q, axis, method, keepdims, skip_nan=False)


def nanquantile(
    x: Any, q: Any, /, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Return the `quantile` of the elements that are not NaN."""
    return _quantile(tensor_of(x), q, axis, method, keepdims, skip_nan=True)


def _median(x: Tensor, axis: Any, keepdims: bool, *, skip_nan: bool) -> Tensor:
    dtype = x.dtype if is_inexact(x.dtype) else np.dtype(np.float64)
    return _select(x, np.array(0.5), axis, "median", keepdims, skip_nan, dtype)


def _quantile(
    x: Tensor, q: Any, axis: Any, method: str, keepdims: bool, *, skip_nan: bool
) -> Tensor:
    if method not in METHODS:
        raise InvalidArgumentError(f"method must be in {listing(METHODS)}, not {quoted(method)}")
    if x.dtype.kind == "c":
        raise InvalidTypeError("a quantile needs real numbers")
    q = q if type(q) in (int, float) else np.array(q)
    try:
        # NumPy checks `q`, and has intricate rules for the dtype.
        sample = np.zeros(1, np.float32 if is_bfloat16(x.dtype) else x.dtype)
        dtype = np.quantile(sample, q, method=method).dtype  # type: ignore[call-overload]
    except (ValueError, TypeError) as error:
        raise translate(error) from None
    dtype = x.dtype if dtype == sample.dtype else dtype
    return _select(x, np.asarray(q, np.float64), axis, method, keepdims, skip_nan, dtype)


def _select(
    x: Tensor, q: Array, axis: Any, method: str, keepdims: bool, skip_nan: bool, dtype: DType
) -> Tensor:
    axes = rules.axes_of(x.ndim, read_axes(axis))
    if x.size == 0:
        nothing = statistics.mean(astype(x, dtype), axis=axes, keepdims=keepdims)
        return copy_of(broadcast_to(nothing, q.shape + nothing.shape))
    shape = q.shape + rules.reduced(x._value.spec, axes, keepdims)
    x, axis = _with_one_axis(x, axes)
    ordered = sort(x, axis=axis, stable=False)
    # The positions are an array where the client knows the count, and otherwise a tensor.
    count: Any = x.shape[axis]
    if count is None or (skip_nan and is_inexact(x.dtype)):
        count = statistics.count_nonzero(ordered == ordered, axis=axis, keepdims=True)
    last = np.maximum(count - 1, 0)
    position = last * q.reshape(rules.replaced((1,) * x.ndim, axis, -1))

    def at(index: Any) -> Tensor:
        if isinstance(index := index.astype(np.intp), Tensor):
            return take_along_axis(ordered, index, axis=axis)
        return take(ordered, index.ravel(), axis=axis)

    if method in _ROUNDINGS:
        result = at(_ROUNDINGS[method](position))
    elif not is_inexact(dtype):  # Each of `q` is the integer 0 or 1.
        result = at(position)
    else:
        wide, below = accumulator(dtype), np.floor(position)
        above = np.ceil(position) if method == "median" else np.minimum(below + 1, last)
        low, high = (astype(at(index), wide, copy=False) for index in (below, above))
        if method == "median":
            result = where(below == above, low, (low + high) / 2)
        else:
            share = position - below if method == "linear" else (position > below) / 2
            share, gap = share.astype(wide), high - low
            # From the nearer end, so that the result rises with `q` in spite of rounding.
            result = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    if is_inexact(x.dtype) and not skip_nan:
        # NaN sorts last.
        result = where(isnan(take(ordered, [-1], axis=axis)), math.nan, result)
    result = moveaxis(result, axis, 0)
    return astype(reshape(result, tuple(-1 if n is None else n for n in shape)), dtype)


def _with_one_axis(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, int]:
    """Merge `axes` into one, and return which that is."""
    if len(axes) == 1:
        return x, axes[0]
    if len(axes) == x.ndim:
        return reshape(x, -1), 0
    kept = x.ndim - len(axes)
    x = moveaxis(x, axes, range(kept, x.ndim))
    return reshape(x, (*known_shape(x)[:kept], -1)), kept
