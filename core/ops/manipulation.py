"""Ops that keep a tensor's elements and change their arrangement or type."""

import functools
import itertools
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import calculus, indexing, rules
from ringleader.core.ops.calculus import reshape_back, reshaped_like, same, zeros_like
from ringleader.core.ops.rules import axes_of, axis_of, new_tensor, promote, replaced
from ringleader.core.ops.table import Gradient, OpDef, Spec, copying
from ringleader.core.text import listing


def _astype_rule(x: Spec, *, dtype: DType) -> Spec:
    rules.require_castable(x.dtype, dtype)
    return Spec(dtype, x.shape)


def _reshape_rule(x: Spec, *, shape: Shape) -> Spec:
    size, rest = rules.product(x.shape), -rules.product(shape)
    resolved: Any = shape
    if shape.count(-1) == 1 and rest > 0:
        resolved = replaced(shape, shape.index(-1), None if size is None else size // rest)
    if size not in (None, rules.product(resolved)):
        raise InvalidArgumentError(f"cannot reshape {x.shape} to {shape}")
    return new_tensor(x.dtype, resolved)


def _broadcast_to_rule(x: Spec, *, shape: Shape) -> Spec:
    rules.require_broadcasts_to(x.shape, shape)
    return new_tensor(x.dtype, shape)


def _expand_dims_rule(x: Spec, *, axis: Shape) -> Spec:
    ndim, lengths = x.ndim + len(axis), iter(x.shape)
    new = axes_of(ndim, axis)
    return new_tensor(x.dtype, tuple(1 if i in new else next(lengths) for i in range(ndim)))


def _squeeze_rule(x: Spec, *, axis: Shape) -> Spec:
    if any(x.shape[i] not in (1, None) for i in axes_of(x.ndim, axis)):
        raise InvalidArgumentError(f"axes {axis} of shape {x.shape} do not all have length 1")
    return Spec(x.dtype, rules.reduced(x, axis, keepdims=False))


def _permute_rule(x: Spec, *, axes: Shape) -> Spec:
    if len(axes) != x.ndim:
        raise InvalidArgumentError(f"{axes} is not an order for the axes of shape {x.shape}")
    return Spec(x.dtype, tuple(x.shape[i] for i in axes_of(x.ndim, axes)))


def _permute_back(xp: Any, g: Any, y: Any, x: Any, axes: Shape) -> Any:
    return xp.permute_dims(g, np.argsort(axes_of(x.ndim, axes)).tolist())


def _in_common(parts: tuple[Array, ...]) -> list[Array]:
    dtype = promote(*{part.dtype for part in parts})
    return [part.astype(dtype, copy=False) for part in parts]


def _concat_rule(*parts: Spec, axis: int) -> Spec:
    others = rules.agree(*{replaced(x.shape, axis_of(x.ndim, axis), None) for x in parts})
    if others is None:
        shapes = listing(x.shape for x in parts)
        raise InvalidArgumentError(f"shapes {shapes} differ in more than axis {axis}")
    length = rules.total(x.shape[axis] for x in parts)
    return new_tensor(promote(*{x.dtype for x in parts}), replaced(others, axis, length))


def _concat_gradient(xp: Any, g: Any, y: Any, *parts: Any, axis: int) -> Any:
    if all(isinstance(part, Spec) for part in parts):
        return xp.apply(split, g, lengths=tuple(part.shape[axis] for part in parts), axis=axis)
    likes = [zeros_like(xp, part) if isinstance(part, Spec) else part for part in parts]
    return xp.apply(split_like, g, *likes, axis=axis)


def _split(x: Array, *, lengths: Shape, axis: int) -> list[Array]:
    return [part.copy() for part in np.split(x, list(itertools.accumulate(lengths[:-1])), axis)]


def _split_rule(x: Spec, *, lengths: Shape, axis: int) -> list[Spec]:
    return [Spec(x.dtype, replaced(x.shape, axis, length)) for length in lengths]


def _stack_rule(*parts: Spec, axis: int) -> Spec:
    if (shape := rules.agree(*{x.shape for x in parts})) is None:
        raise InvalidArgumentError(f"shapes {listing(x.shape for x in parts)} differ")
    axis = axis_of(len(shape) + 1, axis)
    dtype = promote(*{x.dtype for x in parts})
    return new_tensor(dtype, (*shape[:axis], len(parts), *shape[axis:]))


def _unstack(x: Array, *, axis: int, count: int) -> list[Array]:
    parts = np.moveaxis(x, axis, 0)
    return [parts[i, ...].copy("K") for i in range(len(parts))]


def _unstack_rule(x: Spec, *, axis: int, count: int) -> list[Spec]:
    return [Spec(x.dtype, replaced(x.shape, axis_of(x.ndim, axis)))] * count


def _roll_rule(x: Spec, *, shift: Shape, axis: Shape | None) -> Spec:
    if len(shift) != (1 if axis is None else len([axis_of(x.ndim, i) for i in axis])):
        raise InvalidArgumentError(f"shifts {shift} do not match axes {axis}")
    return x


def _repeat_rule(x: Spec, counts: Spec, *, axis: int, length: int | None) -> Spec:
    rules.require_integers(counts, "repeats")
    rules.require_broadcasts_to(counts.shape, (x.shape[axis_of(x.ndim, axis)],))
    return new_tensor(x.dtype, replaced(x.shape, axis, length))


def _repeat_length(x: Array, counts: Array, *, axis: int, **_: Any) -> int:
    # In doubles, which cannot wrap around.
    return max(0, int(np.broadcast_to(counts, x.shape[axis]).sum(dtype=np.float64)))


def _repeat_gradient(xp: Any, g: Any, y: Any, x: Any, counts: Any, axis: int, **_: Any) -> Any:
    sources = xp.repeat(xp.arange(*calculus.lengths(x, axis)), counts)
    key = (*[indexing.ALL] * (axis % x.ndim), indexing.TENSOR)
    return xp.apply(indexing.index_add, zeros_like(xp, x), g, sources, key=key)


def _tile_rule(x: Spec, *, repetitions: Shape) -> Spec:
    if min(repetitions, default=0) < 0:
        raise InvalidArgumentError(f"repetitions {repetitions} include a negative one")
    return new_tensor(x.dtype, tuple(map(rules.product, _tiling(x.shape, repetitions))))


def _tiling(shape: Shape, repetitions: Shape) -> list[tuple[int, int]]:
    return list(itertools.zip_longest(repetitions[::-1], shape[::-1], fillvalue=1))[::-1]


def _tile_gradient(xp: Any, g: Any, y: Any, x: Any, repetitions: Shape) -> Any:
    tiles = xp.reshape(g, [*itertools.chain(*_tiling(calculus.lengths(x), repetitions))])
    return reshaped_like(xp, xp.sum(tiles, axis=range(0, tiles.ndim, 2)), x)


def _triangle(name: str, function: Any, gradient: Gradient) -> OpDef:
    def rule(x: Spec, *, k: int) -> Spec:
        rules.require_ndim(x, 2)
        return x

    return copying(name, lambda x, *, k: function(x, rules.near_diagonal(x, k)), rule, gradient)


_viewing = functools.partial(copying, is_view=lambda x, **_: True)

identity = _viewing("identity", lambda x: x, lambda x: x, same)
stop_gradient = _viewing("stop_gradient", lambda x: x, lambda x: x, None)
replace = copying("replace", lambda old, new: new, lambda old, new: new, None, same)
astype = copying("astype", lambda x, *, dtype: x.astype(dtype, copy=False), _astype_rule, same)
reshape = copying(
    "reshape",
    lambda x, *, shape: x.reshape(shape),
    _reshape_rule,
    reshape_back,
    is_view=lambda x, *, shape: x.flags.c_contiguous,
)
broadcast_to = copying(
    "broadcast_to", lambda x, *, shape: np.broadcast_to(x, shape).copy(), _broadcast_to_rule, same
)
expand_dims = _viewing("expand_dims", np.expand_dims, _expand_dims_rule, reshape_back)
squeeze = _viewing("squeeze", np.squeeze, _squeeze_rule, reshape_back)
permute_dims = _viewing("permute_dims", np.transpose, _permute_rule, _permute_back)
concat = copying(
    "concat",
    lambda *parts, axis: np.concatenate(_in_common(parts), axis),
    _concat_rule,
    joint_gradient=_concat_gradient,
)
split = copying(
    "split",
    _split,
    _split_rule,
    lambda xp, g, y, x, axis, **_: xp.concat(g, axis=axis),
    many_outputs=True,
)
split_like = copying(
    "split_like",
    lambda x, *likes, axis: _split(x, lengths=tuple(like.shape[axis] for like in likes), axis=axis),
    lambda x, *likes, axis: [Spec(x.dtype, like.shape) for like in likes],
    lambda xp, g, y, *inputs, axis: xp.concat(g, axis=axis),
    many_outputs=True,
)
stack = copying(
    "stack",
    lambda *parts, axis: np.stack(_in_common(parts), axis),
    _stack_rule,
    joint_gradient=lambda xp, g, y, *parts, axis: xp.apply(unstack, g, axis=axis, count=len(parts)),
)
unstack: OpDef = copying(
    "unstack",
    _unstack,
    _unstack_rule,
    lambda xp, g, y, x, axis, **_: xp.stack(g, axis=axis),
    many_outputs=True,
)
roll = copying(
    "roll",
    lambda x, *, shift, axis: np.roll(x, shift, axis) if shift else x,
    _roll_rule,
    lambda xp, g, y, x, shift, axis: xp.roll(g, [-n for n in shift], axis=axis),
)
repeat = copying(
    "repeat",
    lambda x, counts, *, axis, length: np.repeat(x, counts.astype(np.intp), axis),
    _repeat_rule,
    _repeat_gradient,
    length=_repeat_length,
)
tile = copying(
    "tile", lambda x, *, repetitions: np.tile(x, repetitions), _tile_rule, _tile_gradient
)
tril = _triangle("tril", np.tril, lambda xp, g, y, x, k: xp.tril(g, k=k))
triu = _triangle("triu", np.triu, lambda xp, g, y, x, k: xp.triu(g, k=k))
