"""Products of matrices and of vectors."""

from ringleader.client.devices.sharded.rules import gufuncs
from ringleader.client.devices.sharded.rules.gufuncs import SUMMED
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import linalg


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
