"""`take_along_axis` and its gradient. Only along the split axis do they reach other shards."""

from typing import Any

import numpy as np

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.rules.indices import split_indices
from ringleader.client.devices.sharded.shardings import own_axis, split_if_replicated, spread
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue, Sharding
from ringleader.client.dispatch.inference import predict
from ringleader.client.dispatch.values import LocalValue
from ringleader.core.ops import Dims, calculus, elementwise, indexing
from ringleader.runtime.ops.sharded import picking


@rule(indexing.take_along_axis, dynamic=True)
def _take(call: Call, x: ShardedValue, indices: ShardedValue, *, axis: int) -> list[ShardedValue]:
    (spec,), axis = call.outputs, axis % x.ndim
    if x.axis is None:
        sharding = spread(call.placement, spec.shape)
        if sharding.axis == axis:
            inputs = [x, *split_indices([indices], spec.shape, sharding)]
        else:
            inputs = split_indices([x, indices], spec.shape, sharding)
        return shards.on_each(call.op, inputs, sharding.axis, axis=axis)
    if _is_within_shards(x, spec.shape, axis):
        return shards.on_each(call.op, _beside(x, [indices], spec.shape), x.axis, axis=axis)
    indices, sharding, options = _picks(call, x, indices, spec.shape, axis)
    return shards.on_all(picking.read_picks, [x, indices], [(spec, sharding)], **options)


@rule(indexing.add_along_axis, dynamic=True)
def _add(
    call: Call, old: ShardedValue, updates: ShardedValue, indices: ShardedValue, *, axis: int
) -> list[ShardedValue]:
    shape = predict(indexing.take_along_axis, [old, indices], {"axis": axis}).outputs[0].shape
    x = split_if_replicated(old)
    if not _is_within_shards(x, shape, axis := axis % x.ndim):
        indices, sharding, options = _picks(call, x, indices, shape, axis)
        options |= {"source": updates.axis, "along": own_axis(updates, shape, sharding.axis)}
        inputs, outputs = [x, updates, indices], [(x.spec, x.sharding)]
        (result,) = shards.on_all(picking.write_picks, inputs, outputs, **options)
    else:
        result = _add_within_shards(x, _beside(x, [updates, indices], shape), axis)
    return [shards.split_as(result, old)]


def _add_within_shards(x: ShardedValue, inputs: list[ShardedValue], axis: int) -> ShardedValue:
    if x.spec.known:
        return shards.on_each(indexing.add_along_axis, inputs, x.axis, axis=axis)[0]
    # The split axis may turn out to be broadcast, and each shard then has a part of the sum.
    zero = shards.shared(x.placement, LocalValue.of(np.zeros((), x.dtype)))
    zeros = shards.on_each(calculus.broadcast_like, [zero, inputs[0]], x.axis)
    added = shards.on_each(indexing.add_along_axis, [*zeros, *inputs[1:]], x.axis, axis=axis)
    return shards.on_whole(elementwise.add, x, *shards.on_whole(calculus.sum_like, *added, x))[0]


def _is_within_shards(x: ShardedValue, shape: Dims, axis: int) -> bool:
    return x.axis != axis and own_axis(x, shape, x.axis) is not None


def _beside(x: ShardedValue, operands: list[ShardedValue], shape: Dims) -> list[ShardedValue]:
    axes = [own_axis(y, shape, x.axis) for y in (x, *operands)]
    return shards.aligned([x, *operands], axes, x.sharding)


def _picks(
    call: Call, x: ShardedValue, indices: ShardedValue, shape: Dims, axis: int
) -> tuple[ShardedValue, Sharding, dict[str, Any]]:
    """Return the indices, the split of the picks, and the options for a kernel."""
    is_known = x.spec.known and indices.spec.known
    sharding = spread(call.placement, shape) if is_known else call.placement.even(shape, axis)
    options = {"op": call.op.name, "key": axis, "axis": x.axis, "split": sharding.axis}
    return split_indices([indices], shape, sharding)[0], sharding, options
