"""Reductions. One over the split axis gives a replicated result."""

from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue
from ringleader.core.dtypes import Shape
from ringleader.core.ops import calculus, linalg, manipulation, rules, searching
from ringleader.core.ops import statistics as ops
from ringleader.runtime.ops.sharded import reductions

_POSITIONS = {searching.argmax: "max", searching.argmin: "min"}
_ORDERED = (ops.max, ops.min, *_POSITIONS)
_OTHERS = (ops.sum, ops.prod, ops.mean, ops.var, ops.std, ops.all, ops.any, ops.count_nonzero)


@rule(*_ORDERED, *_OTHERS, linalg.vector_norm, dynamic=True)
def _reduce(
    call: Call, x: ShardedValue, *, axis: Shape | None, keepdims: bool, **options: Any
) -> list[ShardedValue]:
    axes, (spec,), split = rules.axes_of(x.ndim, axis), call.outputs, x.axis
    if split is None or split not in axes:
        kept = split if keepdims or split is None else split - sum(i < split for i in axes)
        return shards.on_each(call.op, [x], kept, axis=axis, keepdims=keepdims, **options)
    if call.op in _POSITIONS:
        options = {"op": _POSITIONS[call.op], "split": split, "axis": axis and split}
        return shards.on_all(
            reductions.position, [x], [(spec, REPLICATED)], keepdims=keepdims, **options
        )
    options |= {"op": call.op.name, "axes": axes, "keepdims": keepdims, "dtype": spec.dtype}
    return shards.on_all(reductions.reduce, [x], [(spec, REPLICATED)], **options)


@rule(calculus.sum_to, dynamic=True)
def _sum_to(call: Call, x: ShardedValue, *, shape: Shape) -> list[ShardedValue]:
    padded = ((1,) * x.ndim + shape)[len(shape) :]
    if axes := tuple(i for i in range(x.ndim) if padded[i] == 1 != x.shape[i]):
        (x,) = shards.on_whole(ops.sum, x, axis=axes, keepdims=True, dtype=x.dtype)
    if (extra := x.ndim - len(shape)) == 0:
        return [x]
    op = manipulation.squeeze if extra > 0 else manipulation.expand_dims
    return shards.on_whole(op, x, axis=tuple(range(abs(extra))))
