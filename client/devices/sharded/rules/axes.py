"""Ops that reorder, add, remove or stretch axes. The split follows its axis."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import broadcast_together
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.dtypes import Shape
from ringleader.core.ops import calculus, manipulation, rules


@rule(manipulation.permute_dims, dynamic=True)
def _permute_dims(call: Call, x: ShardedValue, *, axes: Shape) -> list[ShardedValue]:
    return shards.on_each(call.op, [x], rules.axes_of(x.ndim, axes).index(x.axis), axes=axes)


@rule(manipulation.expand_dims, dynamic=True)
def _expand_dims(call: Call, x: ShardedValue, *, axis: Shape) -> list[ShardedValue]:
    assert x.axis is not None
    new = rules.axes_of(ndim := call.outputs[0].ndim, axis)
    return shards.on_each(call.op, [x], [i for i in range(ndim) if i not in new][x.axis], axis=axis)


@rule(manipulation.squeeze, dynamic=True)
def _squeeze(call: Call, x: ShardedValue, *, axis: Shape) -> list[ShardedValue]:
    gone = rules.axes_of(x.ndim, axis)
    kept = [i for i in range(x.ndim) if i not in gone]
    if x.axis in gone:
        x = (
            shards.redistributed(x, x.placement.even(x.shape, kept[0]))
            if kept
            else shards.replicated(x)
        )
    return shards.on_each(call.op, [x], None if x.axis is None else kept.index(x.axis), axis=axis)


@rule(manipulation.broadcast_to)
def _broadcast_to(call: Call, x: ShardedValue, *, shape: Shape) -> list[ShardedValue]:
    (moved,), axis = broadcast_together([x], shape)
    assert axis is not None
    lengths = (call.placement.even(shape, axis) if moved.axis is None else moved.sharding).lengths
    shapes = [{"shape": rules.replaced(shape, axis, length)} for length in lengths]
    return [shards.on_each_with(call.op, [moved], axis, shapes)]


@rule(calculus.broadcast_like, dynamic=True)
def _broadcast_like(call: Call, x: ShardedValue, like: ShardedValue) -> list[ShardedValue]:
    axis = None if like.axis is None else like.axis - like.ndim + x.ndim
    if axis is not None and (axis < 0 or x.shape[axis] == 1):
        axis = None
    like, x = shards.aligned([like, x], [like.axis, axis], like.sharding)
    return shards.on_each(call.op, [x, like], like.axis)
