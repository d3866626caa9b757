"""Variables. Each shard is a variable of its own, so the split never changes.

A write reaches every shard or none, since each waits until all the others are able to write.
"""

from typing import Any

import numpy as np

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import SMALL_BYTES, own_axis
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue, Sharding
from ringleader.client.dispatch import multi_task, placement, submission
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue
from ringleader.client.execution.call_site import calling_line
from ringleader.core.ops import (
    OpDef,
    Spec,
    calculus,
    elementwise,
    indexing,
    manipulation,
    variables,
)
from ringleader.runtime.ops.sharded import variables as kernels

_NOTHING = Spec(np.dtype(bool), (0,))


@rule(variables.create, variables.read, variables.fetch, dynamic=True, always=True)
def _each_shard(call: Call, x: ShardedValue) -> list[ShardedValue]:
    return shards.on_each(call.op, [x], x.axis)


@rule(variables.assign, variables.assign_add, variables.assign_sub, dynamic=True, always=True)
def _write(call: Call, variable: ShardedValue, value: ShardedValue) -> list[ShardedValue]:
    axis = own_axis(value, variable.shape, variable.axis)
    if axis is not None and value.shape[axis] is None:  # It may yet turn out to be broadcast.
        like = shards.on_whole(variables.read, variable)
        (value,), axis = shards.on_whole(calculus.broadcast_like, value, *like), variable.axis
    return _commit(call.op, variable, shards.redistributed(value, variable.sharding.along(axis)))


@rule(variables.scatter_add, dynamic=True, always=True)
def _scatter_add(
    call: Call, variable: ShardedValue, indices: ShardedValue, updates: ShardedValue
) -> list[ShardedValue]:
    rows = Spec(variable.dtype, (*indices.shape, *variable.shape[1:]))
    most = max(SMALL_BYTES, variable.spec.nbytes // len(variable.parts))
    if not (rows.known and updates.spec.known) or rows.nbytes + indices.spec.nbytes > most:
        return _commit(variables.assign_add, variable, _summed(variable, indices, updates))
    indices = shards.replicated(indices)
    if variable.axis != 0:
        axis = own_axis(updates, variable.shape, variable.axis)
        return _commit(
            call.op, variable, indices, shards.redistributed(updates, variable.sharding.along(axis))
        )
    unknown = Sharding(0, (None,) * len(variable.parts))
    outputs = [
        (Spec(np.dtype(np.intp), (None,)), unknown),
        (Spec(updates.dtype, (None, *variable.shape[1:])), unknown),
    ]
    options = {"lengths": variable.sharding.lengths, "row": variable.shape[1:]}
    own = shards.on_all(kernels.own_rows, [indices, shards.replicated(updates)], outputs, **options)
    return _commit(call.op, variable, *own)


def _summed(like: ShardedValue, indices: ShardedValue, updates: ShardedValue) -> ShardedValue:
    """Sum each row's updates, which are too many to give to every device."""
    # Adding a negative zero changes nothing, not even the sign of a zero.
    zero = shards.shared(like.placement, LocalValue.of(np.zeros((), like.dtype)))
    zero = zero if like.dtype.kind == "b" else shards.on_each(elementwise.negative, [zero], None)[0]
    shapes = [{"shape": part.spec.shape} for part in like.parts]
    zeros = shards.on_each_with(manipulation.broadcast_to, [zero], like.axis, shapes)
    return shards.on_whole(indexing.index_add, zeros, updates, indices, key=(indexing.TENSOR,))[0]


def _commit(op: OpDef, variable: ShardedValue, *operands: ShardedValue) -> list[ShardedValue]:
    """Write to each shard, once every one has its operands."""
    devices = variable.placement.components
    if scope.trace or any(device.is_local for device in devices):
        # No collective takes a variable there, so the wait is an op of its own.
        outputs = [(x.spec, x.sharding) for x in operands]
        ready = shards.on_all(kernels.all_ready, operands, outputs)
        return shards.on_each(op, [variable, *ready], None)
    # One op waits and writes, or a failure elsewhere could drop a write that comes after the wait.
    calls, site = [], calling_line()
    for task in dict.fromkeys(device.task for device in devices):
        ranks = [rank for rank, device in enumerate(devices) if device.task == task]
        homes = [devices[rank] for rank in ranks]
        given = [x.parts[rank] for x in (variable, *operands) for rank in ranks]
        inputs = [submission.bring(part, homes[0], site) for part in given]
        uses: Any = [(variable.parts[rank].accesses, op.access) for rank in ranks]
        calls.append(multi_task.TaskCall(homes[0], inputs, [_NOTHING] * len(ranks), homes, uses))
    if devices[0].client.logs_placement:
        placement.log(op.name, ", ".join(devices))
    options = ((*_NOTHING, None, (None,) * len(devices)),), (("op", op.name),)
    multi_task.submit(kernels.commit, calls, {"options": options}, [[d.task for d in devices]])
    return []
