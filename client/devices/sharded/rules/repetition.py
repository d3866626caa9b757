"""Ops that repeat an array's elements. A result that is much larger is split afresh."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.dtypes import Shape
from ringleader.core.ops import manipulation as ops
from ringleader.core.ops import rules
from ringleader.runtime.ops.sharded import repetition


@rule(ops.tile, dynamic=True)
def _tile(call: Call, x: ShardedValue, *, repetitions: Shape) -> list[ShardedValue] | None:
    ndim = call.outputs[0].ndim
    times = ((1,) * ndim + repetitions)[len(repetitions) :]
    if x.spec.known:
        shape = ((1,) * ndim + x.shape)[x.ndim :]
        axes = [pair for n, m in zip(times, shape, strict=True) for pair in [(1, n), (m, m)]]
        return _stretched(call, x, axes)
    if x.axis is None or times[axis := x.axis + ndim - x.ndim] != 1:
        return None
    return shards.on_each(call.op, [x], axis, repetitions=repetitions)


@rule(ops.repeat, dynamic=True)
def _repeat(
    call: Call, x: ShardedValue, counts: ShardedValue, *, axis: int, length: int | None
) -> list[ShardedValue]:
    (spec,), size, split = call.outputs, len(x.parts), x.axis
    is_one_count = rules.product(counts.shape) == 1
    if is_one_count and length is not None and x.spec.known:
        axes = [(n, n) for n in x.shape]
        axes.insert(axis % x.ndim + 1, (1, length // (x.shape[axis] or 1)))
        return _stretched(call, x, axes)
    if split is not None and split != axis % x.ndim and (x.shape[split] or size) >= size:
        if x.spec.known:
            x = shards.redistributed(x, call.placement.even(x.shape, split))
        inputs = [x, shards.replicated(counts)]
        return shards.on_each(call.op, inputs, split, axis=axis, length=length)
    axis %= x.ndim
    sharding = x.sharding if split == axis else call.placement.even(x.shape, axis)
    inputs = shards.aligned([x, counts], [axis, None if is_one_count else 0], sharding)
    outputs = [(spec, call.placement.even(spec.shape, axis))]
    return shards.on_all(repetition.repeat, inputs, outputs, axis=axis)


def _stretched(call: Call, x: ShardedValue, axes: list[tuple[int, int]]) -> list[ShardedValue]:
    """Reshape, broadcast and reshape to the output. `axes` has each length before and after."""
    (spec,), axes = call.outputs, [pair for pair in axes if pair != (1, 1)]
    if spec.nbytes >= x.spec.nbytes * len(x.parts):
        x = shards.replicated(x)  # It is no larger than a shard of the result.
    elif x.axis is not None:
        x = shards.redistributed(x, call.placement.even(x.shape, x.axis))
    (x,) = shards.on_whole(ops.reshape, x, shape=tuple(before for before, _ in axes))
    (x,) = shards.on_whole(ops.broadcast_to, x, shape=tuple(after for _, after in axes))
    return shards.on_whole(ops.reshape, x, shape=spec.shape)
