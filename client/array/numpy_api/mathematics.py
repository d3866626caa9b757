"""The counterparts of NumPy's elementwise functions that are not ufuncs, and of its statistics."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.array import elementwise, histograms, nan_reductions, quantiles, searching
from ringleader.client.array import statistics as xp
from ringleader.client.array.library_errors import raising_at_once
from ringleader.client.array.manipulation import broadcast_to, reshape
from ringleader.client.array.promotion import astype, finfo, result_type
from ringleader.client.tensors.operands import SCALARS
from ringleader.client.tensors.tensor import Tensor, copy_of, known_shape, tensor_of
from ringleader.core.arguments import integer, integers
from ringleader.core.dtypes import as_dtype, is_inexact
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import rules

_Counterpart = Callable[..., Any]


def _operand(x: Any) -> Any:
    """Leave a Python number as it is, so that it takes the other operand's dtype."""
    return x if type(x) in SCALARS else tensor_of(x)


def _clip(x: Any, /, *, a_min: Any = ..., a_max: Any = ..., min: Any = ..., max: Any = ...) -> Any:
    """Unlike the standard, NumPy promotes `x` with its bounds."""
    if a_min is ... and a_max is ...:
        a_min, a_max = (None if bound is ... else bound for bound in (min, max))
    elif a_min is ... or a_max is ... or min is not ... or max is not ...:
        return NotImplemented
    x, bounds = tensor_of(x), [b if b is None else _operand(b) for b in (a_min, a_max)]
    dtype = result_type(x, *(bound for bound in bounds if bound is not None))
    return elementwise.clip(astype(x, dtype, copy=False), *bounds)


def _round(x: Any, /, *, decimals: int = 0) -> Any:
    kind, decimals = (x := tensor_of(x)).dtype.kind, integer(decimals, "decimals")
    if (kind in "iu" and decimals >= 0) or (is_inexact(x.dtype) and not decimals):
        return elementwise.round(x)
    if kind != "f" or abs(decimals) > 22:  # No higher power of ten is exact.
        return NotImplemented
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return elementwise.round(x * scale) / scale
    return elementwise.round(x / scale) * scale


def _nan_to_num(x: Tensor, /, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f" or x.itemsize > 8:
        return NotImplemented if is_inexact(x.dtype) else copy_of(x)
    largest = finfo(x).max
    result = elementwise.where(x == np.inf, largest if posinf is None else posinf, x)
    result = elementwise.where(x == -np.inf, -largest if neginf is None else neginf, result)
    return astype(elementwise.where(elementwise.isnan(x), nan, result), x.dtype, copy=False)


def _isclose(
    a: Any, b: Any, /, *, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Tensor:
    a, b, rtol, atol = map(_operand, (a, b, rtol, atol))
    b = b * 1.0 if isinstance(b, int) or (isinstance(b, Tensor) and b.dtype.kind in "biu") else b
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    result: Tensor = close | ((a != a) & (b != b)) if equal_nan else close
    return result


def _allclose(
    a: Any, b: Any, /, *, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(xp.all(_isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)))


def _array_equal(a: Any, b: Any, /, *, equal_nan: bool = False) -> Any:
    try:
        a, b = tensor_of(a), tensor_of(b)
    except InvalidArgumentError:
        return NotImplemented  # To NumPy, what is no array is merely unequal.
    if known_shape(a) != known_shape(b):
        return False
    return bool(xp.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b))


def _diff(x: Any, /, *, n: int = 1, axis: int = -1, prepend: Any = ..., append: Any = ...) -> Any:
    x, ends = tensor_of(x), {}
    for name, end in {"prepend": prepend, "append": append}.items():
        if end is not ... and n:
            end, axis = tensor_of(end), rules.axis_of(x.ndim, integer(axis, "axis"))
            ends[name] = end if end.ndim else broadcast_to(end, rules.replaced(x.shape, axis, 1))
    return xp.diff(x, n=n, axis=axis, **ends)


def _cumulative(function: _Counterpart, x: Any, /, *, axis: Any = None, dtype: Any = None) -> Any:
    return function(reshape(x, -1) if axis is None else x, axis=axis, dtype=dtype)


def _in_dtype(x: Any, dtype: Any) -> Any:
    """Convert for a mean or a variance. With an integer dtype, NumPy would round as it goes."""
    if dtype is None:
        return tensor_of(x)
    return astype(x, dtype, copy=False) if as_dtype(dtype).kind == "f" else NotImplemented


def _mean(
    function: _Counterpart, x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: Any = False
) -> Any:
    x = _in_dtype(x, dtype)
    return x if x is NotImplemented else function(x, axis=axis, keepdims=keepdims)


def _spread(
    function: _Counterpart,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Any:
    if (x := _in_dtype(x, dtype)) is NotImplemented or (ddof and correction):
        return NotImplemented
    ddof = ddof or correction
    if function in (nan_reductions.nanvar, nan_reductions.nanstd):
        return function(x, axis, ddof=ddof, keepdims=keepdims)
    axes = rules.axes_of(x.ndim, None if axis is None else integers(axis, "axis"))
    if ddof > 1 and (rules.product(x.shape[i] for i in axes) or np.inf) <= ddof:
        return NotImplemented  # NumPy gives infinity, where the standard has NaN.
    return function(x, axis=axis, correction=ddof, keepdims=keepdims)


def _ptp(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    return xp.max(x, axis=axis, keepdims=keepdims) - xp.min(x, axis=axis, keepdims=keepdims)


def _average(x: Any, /, *, axis: Any = None, weights: Any = None, keepdims: bool = False) -> Any:
    if weights is None:
        return xp.mean(x, axis=axis, keepdims=keepdims)
    x, weights = tensor_of(x), tensor_of(weights)
    if weights.shape != x.shape:
        if type(axis) is not int or weights.shape != (x.shape[rules.axis_of(x.ndim, axis)],):
            return NotImplemented
        weights = reshape(weights, rules.replaced((1,) * x.ndim, axis, -1))
    dtype = result_type(x, weights, *([] if is_inexact(x.dtype) else [np.float64]))
    total = xp.sum(weights := astype(weights, dtype, copy=False), axis=axis, keepdims=keepdims)
    if not total._value.is_traced and xp.any(total == 0):
        return NotImplemented  # For NumPy's ZeroDivisionError.
    return xp.sum(x * weights, axis=axis, keepdims=keepdims) / total


def _percentile(
    function: _Counterpart,
    x: Any,
    q: Any,
    /,
    *,
    axis: Any = None,
    method: str = "linear",
    keepdims: bool = False,
    scale: int = 100,
) -> Any:
    if method not in quantiles.METHODS:
        return NotImplemented
    if scale != 1:
        q = q / scale if type(q) in (int, float) else np.array(q) / scale
    return function(x, q, axis, method=method, keepdims=keepdims)


def _cov(x: Any, /, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    x, ddof = tensor_of(x), int(not bias) if ddof is None else integer(ddof, "ddof")
    if x.ndim != 2 or not x.size:
        return NotImplemented
    x = astype(x.T if rowvar else x, result_type(x, np.float64), copy=False)
    deviations = x - xp.mean(x, axis=0)
    return (deviations.T @ deviations.conj() / max(known_shape(x)[0] - ddof, 0)).squeeze()


def _corrcoef(x: Any, /, *, rowvar: bool = True) -> Any:
    covariances = _cov(x, rowvar=rowvar)
    if covariances is NotImplemented or covariances.dtype.kind == "c":
        return NotImplemented
    if not covariances.ndim:
        return covariances / covariances
    deviations = elementwise.sqrt(covariances.diagonal())
    return elementwise.clip(covariances / deviations[:, None] / deviations, -1, 1)


FUNCTIONS: dict[Any, _Counterpart] = {
    np.all: xp.all,
    np.allclose: _allclose,
    np.amax: xp.max,
    np.amin: xp.min,
    np.any: xp.any,
    np.argmax: searching.argmax,
    np.argmin: searching.argmin,
    np.around: _round,
    np.array_equal: _array_equal,
    np.average: _average,
    np.bincount: histograms.bincount,
    np.clip: _clip,
    np.corrcoef: _corrcoef,
    np.count_nonzero: xp.count_nonzero,
    np.cov: _cov,
    np.cumprod: functools.partial(_cumulative, xp.cumulative_prod),
    np.cumsum: functools.partial(_cumulative, xp.cumulative_sum),
    np.cumulative_prod: xp.cumulative_prod,
    np.cumulative_sum: xp.cumulative_sum,
    np.diff: _diff,
    np.histogram: raising_at_once(histograms.histogram),
    np.imag: elementwise.imag,
    np.isclose: _isclose,
    np.max: xp.max,
    np.mean: functools.partial(_mean, xp.mean),
    np.median: quantiles.median,
    np.min: xp.min,
    np.nan_to_num: _nan_to_num,
    np.nanargmax: raising_at_once(nan_reductions.nanargmax),
    np.nanargmin: raising_at_once(nan_reductions.nanargmin),
    np.nancumprod: nan_reductions.nancumprod,
    np.nancumsum: nan_reductions.nancumsum,
    np.nanmax: nan_reductions.nanmax,
    np.nanmean: functools.partial(_mean, nan_reductions.nanmean),
    np.nanmedian: quantiles.nanmedian,
    np.nanmin: nan_reductions.nanmin,
    np.nanpercentile: functools.partial(_percentile, quantiles.nanquantile),
    np.nanprod: nan_reductions.nanprod,
    np.nanquantile: functools.partial(_percentile, quantiles.nanquantile, scale=1),
    np.nanstd: functools.partial(_spread, nan_reductions.nanstd),
    np.nansum: nan_reductions.nansum,
    np.nanvar: functools.partial(_spread, nan_reductions.nanvar),
    np.percentile: functools.partial(_percentile, quantiles.quantile),
    np.prod: xp.prod,
    np.ptp: _ptp,
    np.quantile: functools.partial(_percentile, quantiles.quantile, scale=1),
    np.real: elementwise.real,
    np.round: _round,
    np.std: functools.partial(_spread, xp.std),
    np.sum: xp.sum,
    np.var: functools.partial(_spread, xp.var),
}
