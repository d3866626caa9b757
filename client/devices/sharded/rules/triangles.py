"""Triangles and diagonals. Each shard of a matrix has the diagonal at an offset of its own."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import linalg, manipulation
from ringleader.runtime.ops.sharded.redistribution import spans

_FAR = 1 << 62


@rule(manipulation.tril, manipulation.triu, linalg.diagonal, dynamic=True)
def _by_diagonal(call: Call, x: ShardedValue, **attributes: int) -> list[ShardedValue] | None:
    assert x.axis is not None
    if x.axis < x.ndim - 2:
        return shards.on_each(call.op, [x], x.axis, **attributes)
    if None in (lengths := x.sharding.lengths):
        return None
    ((name, offset),), sign = attributes.items(), 1 if x.axis == x.ndim - 2 else -1
    offset = max(-_FAR, min(offset, _FAR))  # An attribute has 64 bits.
    offsets = [{name: offset + sign * span.start} for span in spans(lengths)]
    return [shards.on_each_with(call.op, [x], min(x.axis, call.outputs[0].ndim - 1), offsets)]
