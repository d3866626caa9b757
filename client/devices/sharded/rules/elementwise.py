"""Ops that broadcast their inputs, and treat each element alone."""

from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import broadcast_together
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import OpDef, elementwise, manipulation, searching

_ELEMENTWISE = [op for op in vars(elementwise).values() if isinstance(op, OpDef)]


@rule(
    *_ELEMENTWISE,
    manipulation.identity,
    manipulation.stop_gradient,
    manipulation.astype,
    searching.unless_all_nan,
    dynamic=True,
)
def _elementwise(call: Call, *inputs: ShardedValue, **attributes: Any) -> list[ShardedValue]:
    if len(inputs) == 1:
        return shards.on_each(call.op, inputs, inputs[0].axis, **attributes)
    return shards.on_each(call.op, *broadcast_together(inputs, call.outputs[0].shape))


@rule(manipulation.replace, dynamic=True)
def _replace(call: Call, old: ShardedValue, new: ShardedValue) -> list[ShardedValue]:
    return [shards.split_as(new, old)]
