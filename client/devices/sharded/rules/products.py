"""Products of matrices and of vectors, and diagonals."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.rules import gufuncs
from ringleader.client.devices.sharded.rules.gufuncs import SUMMED
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import linalg
from ringleader.runtime.ops.sharded.redistribution import spans


@rule(linalg.matmul, dynamic=True)
def _matmul(call: Call, a: ShardedValue, b: ShardedValue) -> list[ShardedValue] | None:
    rows, columns = max(a.ndim, b.ndim, 2) - 2, call.outputs[0].ndim - 1
    return gufuncs.run(call, [a, b], [(rows, SUMMED)[-a.ndim :], (SUMMED, columns)[: b.ndim]])


@rule(linalg.vecdot, dynamic=True)
def _vecdot(call: Call, a: ShardedValue, b: ShardedValue) -> list[ShardedValue] | None:
    return gufuncs.run(call, [a, b], [(SUMMED,), (SUMMED,)])


@rule(linalg.cross, dynamic=True)
def _cross(call: Call, a: ShardedValue, b: ShardedValue) -> list[ShardedValue] | None:
    return gufuncs.run(call, [a, b], [(None,), (None,)])


@rule(linalg.diagonal)
def _diagonal(call: Call, x: ShardedValue, *, offset: int) -> list[ShardedValue]:
    assert x.axis is not None
    if x.axis < x.ndim - 2:
        return shards.on_each(call.op, [x], x.axis, offset=offset)
    rows, columns = x.shape[-2:]
    offset, sign = max(-rows, min(offset, columns)), 1 if x.axis == x.ndim - 2 else -1
    offsets = [{"offset": offset + sign * span.start} for span in spans(x.sharding.lengths)]
    return [shards.on_each_with(call.op, [x], x.ndim - 2, offsets)]
