"""Reductions that leave NaN out, with NumPy's signatures. A NaN's gradient is 0."""

import math
from collections.abc import Callable
from typing import Any

from ringleader.client.array import searching, statistics
from ringleader.client.array.elementwise import isnan, sqrt, square, where
from ringleader.client.array.manipulation import reshape
from ringleader.client.array.promotion import astype
from ringleader.client.tensors.tensor import Tensor, apply, tensor_of
from ringleader.core.dtypes import accumulator, is_inexact
from ringleader.core.ops import rules
from ringleader.core.ops import searching as searching_ops


def _filled(x: Any, value: float) -> Tensor:
    x = tensor_of(x)
    return where(isnan(x), value, x) if is_inexact(x.dtype) else x


def nansum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """Add, with NaN as 0."""
    return statistics.sum(_filled(x, 0), axis=axis, dtype=dtype, keepdims=keepdims)


def nanprod(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """Multiply, with NaN as 1."""
    return statistics.prod(_filled(x, 1), axis=axis, dtype=dtype, keepdims=keepdims)


def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Return running sums, with NaN as 0. Without an axis, flatten first."""
    x = _filled(reshape(x, -1) if axis is None else x, 0)
    return statistics.cumulative_sum(x, axis=axis, dtype=dtype)


def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Return running products, with NaN as 1. Without an axis, flatten first."""
    x = _filled(reshape(x, -1) if axis is None else x, 1)
    return statistics.cumulative_prod(x, axis=axis, dtype=dtype)


def _average(terms: Tensor, missing: Tensor, axis: Any, keepdims: bool, ddof: float = 0) -> Tensor:
    wide = accumulator(terms.dtype)
    total = statistics.sum(where(missing, 0, terms), axis=axis, dtype=wide, keepdims=keepdims)
    count = statistics.count_nonzero(~missing, axis=axis, keepdims=keepdims)
    freedom = astype(count - ddof, rules.real_part(wide))
    # Dividing by 0 would give a NaN too, but one that spreads to the gradients.
    return where(freedom > 0, total / where(freedom > 0, freedom, 1), math.nan)


def nanmean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the mean, which is NaN where all are."""
    if not is_inexact((x := tensor_of(x)).dtype):
        return statistics.mean(x, axis=axis, keepdims=keepdims)
    return astype(_average(x, isnan(x), axis, keepdims), x.dtype, copy=False)


def _variance(x: Tensor, axis: Any, ddof: float, keepdims: bool) -> Tensor:
    """Return the variance in the dtype for partial results."""
    if not is_inexact(x.dtype):
        return statistics.var(x, axis=axis, correction=ddof, keepdims=keepdims)
    x, missing = astype(x, accumulator(x.dtype), copy=False), isnan(x)
    deviations = where(missing, 0, x - _average(x, missing, axis, True))
    squares = square(abs(deviations) if x.dtype.kind == "c" else deviations)
    return _average(squares, missing, axis, keepdims, float(ddof))


def _rounded(result: Tensor, x: Tensor) -> Tensor:
    return astype(result, rules.real_part(x.dtype), copy=False) if is_inexact(x.dtype) else result


def nanvar(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Return the variance, with `ddof` fewer degrees of freedom than elements."""
    return _rounded(_variance(x := tensor_of(x), axis, ddof, keepdims), x)


def nanstd(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Return the square root of `nanvar`."""
    variance = _variance(x := tensor_of(x), axis, ddof, keepdims)
    # The root has no finite gradient at 0, where that of `std` is 0.
    return _rounded(where(variance == 0, 0, sqrt(where(variance == 0, 1, variance))), x)


def _extreme(
    choose: Callable[..., Tensor], loser: float, x: Any, axis: Any, keepdims: bool
) -> Tensor:
    result = choose(_filled(x := tensor_of(x), loser), axis=axis, keepdims=keepdims)
    if not is_inexact(x.dtype):
        return result
    return where(statistics.all(isnan(x), axis=axis, keepdims=keepdims), math.nan, result)


def nanmax(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the largest element, which is NaN where all are."""
    return _extreme(statistics.max, -math.inf, x, axis, keepdims)


def nanmin(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the smallest element, which is NaN where all are."""
    return _extreme(statistics.min, math.inf, x, axis, keepdims)


def _position(
    choose: Callable[..., Tensor], loser: float, x: Any, axis: Any, keepdims: bool
) -> Tensor:
    found = choose(_filled(x := tensor_of(x), loser), axis=axis, keepdims=keepdims)
    if not is_inexact(x.dtype):
        return found
    all_nan = statistics.all(isnan(x), axis=axis, keepdims=keepdims)
    return apply(searching_ops.unless_all_nan, found, all_nan)


def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Return where the largest element is first. It is an error if all are NaN."""
    return _position(searching.argmax, -math.inf, x, axis, keepdims)


def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Return where the smallest element is first. It is an error if all are NaN."""
    return _position(searching.argmin, math.inf, x, axis, keepdims)
