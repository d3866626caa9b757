"""Helpers for writing gradients.

A gradient often needs only an input's shape. If that depends on data, the `_like` ops read it on
the device, so a backward pass never has to wait, and can be traced.
"""

import math
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, DType, accumulator
from ringleader.core.errors import InvalidArgumentError, UnimplementedError
from ringleader.core.ops.rules import require_broadcasts_to
from ringleader.core.ops.table import Dims, Gradient, Spec, copying, define


def same(xp: Any, g: Any, *_: Any, **attributes: Any) -> Any:
    """The gradient of an op that only copies, casts or broadcasts."""
    return g


def zero(xp: Any, g: Any, *_: Any, **attributes: Any) -> Any:
    """The gradient of a step function."""
    return xp.zeros_like(g)


def conj(xp: Any, x: Any) -> Any:
    """Conjugate, with no op for real numbers."""
    return xp.conj(x) if x.dtype.kind == "c" else x


def adjoint(xp: Any, x: Any) -> Any:
    """Return each matrix's conjugate transpose."""
    return conj(xp, x).mT


def holomorphic(gradient: Gradient) -> Gradient:
    """Extend a gradient that is written for real numbers to complex ones."""

    def extended(xp: Any, g: Any, *arguments: Any, **attributes: Any) -> Any:
        return conj(xp, gradient(xp, conj(xp, g), *arguments, **attributes))

    return extended


def in_float32(gradient: Gradient) -> Gradient:
    """Keep a gradient's intermediate values from overflowing a half type."""

    def widened(xp: Any, *tensors: Any) -> Any:
        if tensors[0].dtype.itemsize == 2:
            tensors = tuple(xp.astype(x, accumulator(x.dtype), copy=False) for x in tensors)
        return gradient(xp, *tensors)

    return widened


def lengths(x: Any, *axes: int) -> tuple[int, ...]:
    """Return the lengths of some axes, or of all, for a gradient that needs them as numbers."""
    found = tuple(x.shape[axis] for axis in axes or range(x.ndim))
    if None in found:
        raise UnimplementedError(f"it needs lengths of {x.shape} that are not known")
    return found


def nonzero(xp: Any, x: Any) -> Any:
    """Replace zeros by ones, to divide by `x` where the numerator vanishes with it."""
    return xp.where(x == 0, 1, x)


def zeros_like(xp: Any, x: Any) -> Any:
    """Return zeros like a tensor or a `Spec`."""
    return xp.zeros(x.shape, dtype=x.dtype) if isinstance(x, Spec) else xp.zeros_like(x)


def reshaped_like(xp: Any, g: Any, x: Any) -> Any:
    """Give `g` the shape of a tensor or a `Spec`."""
    return xp.reshape(g, x.shape) if isinstance(x, Spec) else xp.apply(reshape_like, g, x)


def spread_like(xp: Any, g: Any, x: Any) -> Any:
    """Broadcast `g` to the shape of a tensor or a `Spec`."""
    return xp.broadcast_to(g, x.shape) if isinstance(x, Spec) else xp.apply(broadcast_like, g, x)


def summed_like(xp: Any, g: Any, x: Any) -> Any:
    """Undo broadcasting from the shape of a tensor or a `Spec`."""
    if isinstance(x, Spec):
        return xp.apply(sum_to, g, shape=x.shape)
    return xp.apply(sum_like, g, x)


def count(xp: Any, x: Any, axes: tuple[int, ...]) -> Any:
    """Return how many elements a tensor or a `Spec` has along `axes`."""
    if isinstance(x, Spec):
        return math.prod(x.shape[axis] for axis in axes)
    return xp.apply(_count, x, axes=axes, dtype=accumulator(x.dtype))


def _sum_to(x: Array, *, shape: Dims) -> Array:
    if x.shape == shape:
        return x
    _sum_to_rule(Spec(x.dtype, x.shape), shape=shape)
    axes = [-i for i in range(1, x.ndim + 1) if i > len(shape) or shape[-i] == 1]
    sums: Array = np.sum(x, tuple(axes), accumulator(x.dtype))
    return np.reshape(sums.astype(x.dtype, copy=False), shape)


def _sum_to_rule(x: Spec, *, shape: Dims) -> Spec:
    try:
        # An assigned value may have more axes than its place, if their lengths are 1.
        require_broadcasts_to(shape, (1,) * (len(shape) - x.ndim) + x.shape)
    except InvalidArgumentError:
        raise InvalidArgumentError(f"shape {x.shape} does not sum to {shape}") from None
    return Spec(x.dtype, shape)


def _count_kernel(x: Array, *, axes: tuple[int, ...], dtype: DType) -> Array:
    return np.array(math.prod(x.shape[axis] for axis in axes), dtype)


def _like(x: Spec, like: Spec) -> Spec:
    return Spec(x.dtype, like.shape)


def _spread_back(xp: Any, g: Any, y: Any, x: Any, *_: Any, **attributes: Any) -> Any:
    return spread_like(xp, g[(0,) * (g.ndim - x.ndim)] if g.ndim > x.ndim else g, x)


def reshape_back(xp: Any, g: Any, y: Any, x: Any, *_: Any, **attributes: Any) -> Any:
    """The gradient of an op that keeps the elements' order."""
    return reshaped_like(xp, g, x)


sum_to = define("sum_to", _sum_to, _sum_to_rule, _spread_back, linear=True)
sum_like = define(
    "sum_like", lambda x, like: _sum_to(x, shape=like.shape), _like, _spread_back, linear=True
)
reshape_like = copying("reshape_like", lambda x, like: x.reshape(like.shape), _like, reshape_back)
broadcast_like = copying(
    "broadcast_like", lambda x, like: np.broadcast_to(x, like.shape).copy(), _like, same
)
_count = define(
    "count", _count_kernel, lambda x, *, axes, dtype: Spec(dtype, ()), None, linear=True
)
