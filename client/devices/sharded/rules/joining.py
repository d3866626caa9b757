"""Ops that join arrays, cut them apart or roll them."""

from collections.abc import Sequence

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import crowds, size, spread
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue, Sharding
from ringleader.core.dtypes import Shape
from ringleader.core.ops import Spec, calculus, indexing, rules
from ringleader.core.ops import manipulation as ops
from ringleader.runtime.ops.sharded import joining
from ringleader.runtime.ops.sharded.redistribution import spans


def _common_sharding(parts: Sequence[ShardedValue], result: Spec) -> Sharding:
    """Return the split of the largest part, but prefer one that could use every device."""

    def merit(x: ShardedValue) -> tuple[bool, float]:
        length = rules.total(x.sharding.lengths)
        return length is None or length >= len(x.parts), size(x)

    best = max((x for x in parts if x.axis is not None), key=merit, default=parts[0])
    if best.axis is None or crowds(best, result.shape):
        return spread(best.placement, best.shape)
    return best.sharding


@rule(ops.concat, dynamic=True)
def _concat(call: Call, *parts: ShardedValue, axis: int) -> list[ShardedValue]:
    sharding = _common_sharding(parts, spec := call.outputs[0])
    if sharding.axis != (axis := axis % spec.ndim):
        moved = shards.aligned(parts, [sharding.axis] * len(parts), sharding)
        return shards.on_each(call.op, moved, sharding.axis, axis=axis)
    outputs, sources = [(spec, call.placement.even(spec.shape, axis))], [x.axis for x in parts]
    return shards.on_all(joining.concat, parts, outputs, sources=tuple(sources), axis=axis)


@rule(ops.stack, dynamic=True)
def _stack(call: Call, *parts: ShardedValue, axis: int) -> list[ShardedValue]:
    sharding = _common_sharding(parts, spec := call.outputs[0])
    split, axis = sharding.axis, axis % spec.ndim
    moved = shards.aligned(parts, [split] * len(parts), sharding)
    return shards.on_each(
        call.op, moved, split if split is None else split + (axis <= split), axis=axis
    )


@rule(ops.split, dynamic=True)
def _split(call: Call, x: ShardedValue, *, lengths: Shape, axis: int) -> list[ShardedValue]:
    if x.axis != (axis := axis % x.ndim):
        return shards.on_each(call.op, [x], x.axis, lengths=lengths, axis=axis)
    keys = [(*[indexing.ALL] * axis, (span.start, span.stop, None)) for span in spans(lengths)]
    pieces = (shards.on_whole(indexing.getitem, x, key=key)[0] for key in keys)
    return [
        shards.redistributed(piece, call.placement.even(spec.shape, axis))
        for piece, spec in zip(pieces, call.outputs, strict=True)
    ]


@rule(ops.split_like, dynamic=True)
def _split_like(call: Call, x: ShardedValue, *likes: ShardedValue, axis: int) -> list[ShardedValue]:
    outputs = [(Spec(x.dtype, like.shape), like.sharding) for like in likes]
    splits = {"source": x.axis, "targets": tuple(like.axis for like in likes)}
    return shards.on_all(joining.split_like, [x, *likes], outputs, axis=axis % x.ndim, **splits)


@rule(ops.unstack, dynamic=True)
def _unstack(call: Call, x: ShardedValue, *, axis: int, count: int) -> list[ShardedValue]:
    if x.axis == (axis := axis % x.ndim):
        others = spread(call.placement, rules.replaced(x.shape, axis))
        target = None if others.axis is None else others.axis + (axis <= others.axis)
        x = shards.redistributed(x, others.along(target))
    split = x.axis and x.axis - (axis < x.axis)
    return shards.on_each(call.op, [x], split, axis=axis, count=count)


@rule(ops.roll, dynamic=True)
def _roll(call: Call, x: ShardedValue, *, shift: Shape, axis: Shape | None) -> list[ShardedValue]:
    if axis is None:
        (flat,) = shards.on_whole(ops.reshape, x, shape=(-1,))
        (flat,) = shards.on_whole(call.op, flat, shift=shift, axis=(0,))
        return shards.on_whole(calculus.reshape_like, flat, x)
    pairs = [(by, each % x.ndim) for by, each in zip(shift, axis, strict=True)]
    if across := sum(by for by, each in pairs if each == x.axis):
        (x,) = shards.on_all(joining.roll, [x], [(x.spec, x.sharding)], shift=across, axis=x.axis)
    within = [(by, each) for by, each in pairs if each != x.axis]
    if not within:
        return [x]
    shift, axis = zip(*within, strict=True)
    return shards.on_each(call.op, [x], x.axis, shift=shift, axis=axis)
