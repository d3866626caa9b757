"""Variables. Each shard is a variable of its own, so the split never changes."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import variables


@rule(variables.create, variables.read, variables.fetch, dynamic=True, always=True)
def _each_shard(call: Call, x: ShardedValue) -> list[ShardedValue]:
    return shards.on_each(call.op, [x], x.axis)


@rule(variables.assign, variables.assign_add, variables.assign_sub, dynamic=True, always=True)
def _write(call: Call, variable: ShardedValue, value: ShardedValue) -> list[ShardedValue]:
    axis = None if variable.axis is None else variable.axis - variable.ndim + value.ndim
    if axis is not None and (axis < 0 or value.shape[axis] == 1):
        axis = None
    moved = shards.redistributed(value, variable.sharding.along(axis))
    return shards.on_each(call.op, [variable, moved], None)
