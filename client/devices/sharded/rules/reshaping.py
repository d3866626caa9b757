"""Reshapes. No element moves if each shard is a block of the new shape too."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import spread
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.dtypes import Shape
from ringleader.core.ops import Dims, calculus, manipulation, rules
from ringleader.runtime.ops.sharded import reshaping


@rule(manipulation.reshape, dynamic=True)
def _reshape(call: Call, x: ShardedValue, *, shape: Shape) -> list[ShardedValue]:
    (spec,), source = call.outputs, x.axis
    if source is None or not spec.shape or 0 in (*x.shape, *spec.shape):
        return shards.on_each(call.op, [shards.replicated(x)], None, shape=shape)
    axis, sharding = _successor(x.shape, source, spec.shape), spread(call.placement, spec.shape)
    if axis is not None and spec.shape[axis] is None:
        sharding = call.placement.even(spec.shape, axis)
    elif axis is not None and x.spec.known:
        kept = reshaping.kept_lengths(x.shape, source, x.sharding.lengths, spec.shape, axis)
        if kept:
            shapes = [{"shape": rules.replaced(spec.shape, axis, length)} for length in kept]
            return [shards.on_each_with(call.op, [x], axis, shapes)]
    target, lengths = sharding.axis, None if None in sharding.lengths else sharding.lengths
    options = {"source": source, "shape": shape, "target": target, "lengths": lengths}
    return shards.on_all(reshaping.reshape, [x], [(spec, sharding)], **options)


def _successor(old: Dims, axis: int, new: Dims) -> int | None:
    """Return the new axis that has as many blocks before it as an old one."""
    if (blocks := rules.product(old[:axis])) is None:
        return None
    return max((i for i in range(len(new)) if rules.product(new[:i]) == blocks), default=None)


@rule(calculus.reshape_like, dynamic=True)
def _reshape_like(call: Call, x: ShardedValue, like: ShardedValue) -> list[ShardedValue]:
    if like.spec.known:
        return shards.on_whole(manipulation.reshape, x, shape=like.shape)
    if like.axis is None:
        return shards.on_each(call.op, [shards.replicated(x), like], None)
    if x.axis is None:
        (x,) = shards.on_whole(manipulation.reshape, x, shape=(-1,))
        x = shards.redistributed(x, call.placement.even(x.shape))
    outputs = [(call.outputs[0], like.sharding)]
    return shards.on_all(
        reshaping.reshape_like, [x, like], outputs, source=x.axis, target=like.axis
    )
