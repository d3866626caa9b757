"""Ops that reduce or accumulate along axes. The half types do so in float32."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ringleader.core.dtypes import Array, DType, accumulator, is_inexact
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import calculus, rules
from ringleader.core.ops.calculus import holomorphic, nonzero, reshaped_like, spread_like
from ringleader.core.ops.rules import axes_of, widened
from ringleader.core.ops.table import Gradient, OpDef, Spec, define

Axes: TypeAlias = tuple[int, ...] | None

_WIDE_INTEGERS = {"b": np.dtype(np.int64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}


def reduction(
    name: str,
    kernel: Callable[..., Any],
    gradient: Gradient | None = None,
    *,
    needs_elements: bool = False,
    **options: Any,
) -> OpDef:
    """Define an op with `axis` and `keepdims`. Its gradient sees the reduced axes kept."""

    def rule(x: Spec, *, axis: Axes, keepdims: bool, **others: Any) -> Spec:
        shape = rules.reduced(x, axis, keepdims)
        if needs_elements and 0 in (x.shape[i] for i in axes_of(x.ndim, axis)):
            raise InvalidArgumentError(f"shape {x.shape} has no elements to choose from")
        return Spec(rules.probe(kernel, x, axis=axis, keepdims=keepdims, **others), shape)

    def aligned(xp: Any, g: Any, y: Any, x: Any, axis: Axes, keepdims: bool, **others: Any) -> Any:
        assert gradient is not None
        axes = axes_of(x.ndim, axis)
        if not keepdims and g.ndim:
            g, y = (z if z is None else xp.expand_dims(z, axes) for z in (g, y))
        return gradient(xp, g, y, x, axes, **others)

    return define(name, kernel, rule, *([aligned] if gradient else []), **options)


def _in_dtype(function: Callable[..., Array]) -> Callable[..., Array]:
    """Narrow integers widen to 64 bits, unless given a dtype."""

    def kernel(x: Array, *, dtype: DType | None, **options: Any) -> Array:
        if dtype is None:
            dtype = _WIDE_INTEGERS.get(x.dtype.kind, x.dtype)
        else:
            rules.require_castable(x.dtype, dtype)
        return function(x, dtype=accumulator(dtype), **options).astype(dtype, copy=False)

    return kernel


def _count(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[i] for i in axes_of(x.ndim, axis))


# NumPy's own mean and variance would warn about an empty axis.
def _mean(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    dtype = x.dtype if is_inexact(x.dtype) else np.dtype(np.float64)
    return np.sum(x, axis, dtype, keepdims=keepdims) / _count(x, axis)


def _var(x: Array, *, axis: Axes, keepdims: bool, correction: float) -> Any:
    deviations, freedom = x - _mean(x, axis=axis, keepdims=True), _count(x, axis) - correction
    squares = np.square(np.abs(deviations) if x.dtype.kind == "c" else deviations)
    divisor = freedom if freedom > 0 else np.nan
    return np.sum(squares, axis, keepdims=keepdims) / divisor


def _var_gradient(xp: Any, g: Any, y: Any, x: Any, axes: Any, correction: float) -> Any:
    deviations = x - xp.mean(x, axis=axes, keepdims=True)
    return 2 * g * deviations / (calculus.count(xp, x, axes) - correction)


def _extreme_gradient(xp: Any, g: Any, y: Any, x: Any, axes: Any) -> Any:
    """Ties share equally."""
    chosen = xp.astype(x == y, accumulator(g.dtype))
    return g * chosen / xp.sum(chosen, axis=axes, keepdims=True)


def _prod_gradient(xp: Any, g: Any, y: Any, x: Any, axes: Any, **_: Any) -> Any:
    """Multiply what comes before an element by what comes after it: `y / x` fails at zero."""
    last = tuple(range(-len(axes), 0))
    moved = xp.moveaxis(x, axes, last)
    shape, kept = calculus.lengths(moved), x.ndim - len(axes)
    rows = xp.reshape(moved, (*shape[:kept], math.prod(shape[kept:])))
    before, after = (
        xp.cumulative_prod(z, axis=-1, include_initial=True)[..., :-1]
        for z in (rows, rows[..., ::-1])
    )
    return g * xp.moveaxis(reshaped_like(xp, before * after[..., ::-1], moved), last, axes)


def _cumulative(name: str, function: Any, gradient: Gradient, **options: Any) -> OpDef:
    kernel = _in_dtype(function)

    def rule(x: Spec, *, axis: int, include_initial: bool, dtype: DType | None) -> Spec:
        length = rules.total([x.shape[rules.axis_of(x.ndim, axis)], int(include_initial)])
        dtype = rules.probe(kernel, x, axis=axis, dtype=dtype)
        return Spec(dtype, rules.replaced(x.shape, axis, length))

    def along_rows(
        xp: Any, g: Any, y: Any, x: Any, axis: int, include_initial: bool, **_: Any
    ) -> Any:
        g = xp.moveaxis(g, axis, 0)[int(include_initial) :]
        return xp.moveaxis(gradient(xp, g, x, axis), 0, axis)

    return define(name, kernel, rule, holomorphic(along_rows), **options)


def _cumulative_prod_gradient(xp: Any, g: Any, x: Any, axis: int) -> Any:
    """Solve r[i] = g[i] + x[i + 1] r[i + 1] by doubling, which divides by nothing."""
    x = xp.moveaxis(x, axis, 0)
    links, span = x[1:], 1
    while span < calculus.lengths(x, 0)[0]:
        g = xp.concat([g[:-span] + links * g[span:], g[-span:]])
        links, span = links[:-span] * links[span:], 2 * span
    return g * xp.cumulative_prod(x, axis=0, include_initial=True)[:-1]


sum = reduction(
    "sum",
    _in_dtype(np.add.reduce),
    lambda xp, g, y, x, axes, dtype: spread_like(xp, g, x),
    linear=True,
)
prod = reduction("prod", _in_dtype(np.multiply.reduce), holomorphic(_prod_gradient))
mean = reduction(
    "mean",
    widened(_mean),
    lambda xp, g, y, x, axes: spread_like(
        xp, xp.astype(g, accumulator(g.dtype), copy=False) / calculus.count(xp, x, axes), x
    ),
    linear=True,
)
var = reduction("var", widened(_var), _var_gradient)
std = reduction(
    "std",
    widened(lambda x, **options: np.sqrt(_var(x, **options))),
    lambda xp, g, y, x, axes, correction: _var_gradient(
        xp, g / (2 * nonzero(xp, y)), y, x, axes, correction
    ),
)
max = reduction("max", widened(np.max), _extreme_gradient, needs_elements=True)
min = reduction("min", widened(np.min), _extreme_gradient, needs_elements=True)
all = reduction("all", widened(np.all))
any = reduction("any", widened(np.any))
count_nonzero = reduction("count_nonzero", lambda x, **options: np.sum(x != 0, **options))
cumulative_sum = _cumulative(
    "cumulative_sum",
    np.cumulative_sum,
    lambda xp, g, x, axis: xp.cumulative_sum(g[::-1], axis=0)[::-1],
    linear=True,
)
cumulative_prod = _cumulative("cumulative_prod", np.cumulative_prod, _cumulative_prod_gradient)
