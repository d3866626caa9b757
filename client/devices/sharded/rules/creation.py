"""Ops that make an array. Each device makes its own rows."""

from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.core.dtypes import Shape
from ringleader.core.ops import creation


@rule(creation.full, always=True)
def _full(call: Call, value: ShardedValue, *, shape: Shape) -> list[ShardedValue]:
    axis, lengths = call.placement.even(shape)
    shapes = [(length, *shape[1:]) for length in lengths] or [()] * len(value.parts)
    parts = [
        dispatch(call.op, [part], {"shape": own}, device)[0]
        for part, own, device in zip(value.parts, shapes, call.placement.components, strict=True)
    ]
    return [ShardedValue(call.placement, parts, axis)]
