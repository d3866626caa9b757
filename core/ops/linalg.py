"""Products and norms. The half types are computed in float32 and rounded once."""

import math
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import indexing, rules
from ringleader.core.ops.calculus import adjoint, conj, lengths, nonzero, zeros_like
from ringleader.core.ops.rules import broadcast, promote, widened
from ringleader.core.ops.statistics import reduction
from ringleader.core.ops.table import Spec, define


def _matmul_rule(a: Spec, b: Spec) -> Spec:
    if not a.shape or not b.shape or rules.agree(a.shape[-1:], b.shape[-2:][:1]) is None:
        raise InvalidArgumentError(f"cannot multiply shapes {a.shape} and {b.shape}")
    # A vector has no rows or columns to contribute.
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return Spec(promote(a.dtype, b.dtype), batch + rows + columns)


def _matmul_left(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return g[..., None] * conj(xp, b)
    return (g if a.ndim > 1 else g[..., None, :]) @ adjoint(xp, b)


def _matmul_right(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return g @ conj(xp, a) if a.ndim == 2 else g[..., None] * conj(xp, a)
    return adjoint(xp, a) @ g if a.ndim > 1 else conj(xp, a)[:, None] * g[..., None, :]


def _vectors(a: Spec, b: Spec, length: int | None = None) -> Spec:
    """Check two stacks of vectors, which lie along the last axis."""
    if rules.agree(a.shape[-1:], b.shape[-1:], (length,)) is None:
        wanted = f"length {length}" if length else "one length"
        raise InvalidArgumentError(f"shapes {a.shape} and {b.shape} are not vectors of {wanted}")
    return Spec(promote(a.dtype, b.dtype), broadcast(a.shape[:-1], b.shape[:-1]))


def _cross_rule(a: Spec, b: Spec) -> Spec:
    shape = (*_vectors(a, b, 3).shape, 3)
    return Spec(rules.probe(widened(np.subtract), a, b), shape)


def _diagonal_rule(x: Spec, *, offset: int) -> Spec:
    rules.require_ndim(x, 2)
    rows, columns = x.shape[-2:]
    if rows is None or columns is None:
        return Spec(x.dtype, (*x.shape[:-2], None))
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    return Spec(x.dtype, (*x.shape[:-2], length))


def _diagonal_gradient(xp: Any, g: Any, y: Any, x: Any, offset: int) -> Any:
    along, key = xp.arange(*lengths(g, -1)), (indexing.ELLIPSIS, indexing.TENSOR, indexing.TENSOR)
    rows, columns = along - min(offset, 0), along + max(offset, 0)
    return xp.apply(indexing.index_add, zeros_like(xp, x), g, rows, columns, key=key)


def _vector_norm(x: Array, *, axis: Any, keepdims: bool, ord: float) -> Any:
    sizes = np.abs(x if x.dtype.kind in "fc" else x * 1.0)
    if ord == 0:
        return np.sum(sizes != 0, axis, sizes.dtype, keepdims=keepdims)
    if math.isinf(ord) and not sizes.size:
        return np.sum(sizes, axis, keepdims=keepdims) + (0 if ord > 0 else math.inf)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    return np.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)


def _vector_norm_gradient(xp: Any, g: Any, y: Any, x: Any, axes: Any, ord: float) -> Any:
    if ord == 0:
        return xp.zeros_like(x)
    if ord == 2:
        return g * x / nonzero(xp, y)
    if math.isinf(ord):
        chosen = xp.astype(xp.abs(x) == y, accumulator(y.dtype))
        return g * xp.sign(x) * chosen / xp.sum(chosen, axis=axes, keepdims=True)
    return g * xp.sign(x) * nonzero(xp, xp.abs(x) / nonzero(xp, y)) ** (ord - 1)


matmul = define(
    "matmul", widened(np.matmul), _matmul_rule, _matmul_left, _matmul_right, forgets_output=True
)
vecdot = define(
    "vecdot",
    widened(np.vecdot),
    _vectors,
    lambda xp, g, y, a, b: conj(xp, g)[..., None] * b,
    lambda xp, g, y, a, b: g[..., None] * a,
)
cross = define(
    "linalg.cross",
    widened(np.cross),
    _cross_rule,
    lambda xp, g, y, a, b: xp.linalg.cross(conj(xp, b), g),
    lambda xp, g, y, a, b: xp.linalg.cross(g, conj(xp, a)),
)
diagonal = define(
    "linalg.diagonal",
    lambda x, *, offset: x.diagonal(rules.near_diagonal(x, offset), -2, -1).copy(),
    _diagonal_rule,
    _diagonal_gradient,
    linear=True,
)
vector_norm = reduction("linalg.vector_norm", widened(_vector_norm), _vector_norm_gradient)
