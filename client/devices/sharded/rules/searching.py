"""Ops that find elements. Results whose lengths depend on data are split evenly."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import split_if_replicated
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.encoding import MAX_INLINE_BYTES
from ringleader.core.ops import Spec, calculus, manipulation
from ringleader.core.ops import searching as ops
from ringleader.runtime.ops.sharded import searching, unique


def _in_c_order(x: ShardedValue) -> ShardedValue:
    """Return an array with the same elements, whose shards follow each other in C order."""
    if x.axis == 0:
        return x
    return split_if_replicated(*shards.on_whole(manipulation.reshape, x, shape=(-1,)))


@rule(ops.nonzero, dynamic=True)
def _nonzero(call: Call, x: ShardedValue) -> list[ShardedValue]:
    outputs = [(spec, call.placement.even(spec.shape)) for spec in call.outputs]
    return shards.on_all(searching.nonzero, [x, _in_c_order(x)], outputs, axis=x.axis)


@rule(ops.unique, dynamic=True)
def _unique(
    call: Call, x: ShardedValue, *, first: bool, inverse: bool, counts: bool
) -> list[ShardedValue]:
    flat = _in_c_order(split_if_replicated(x)) if first or inverse else x
    outputs = [(spec, call.placement.even(spec.shape)) for spec in call.outputs]
    if inverse:
        outputs[1 + first] = Spec(call.outputs[1 + first].dtype, flat.shape), flat.sharding
    found = shards.on_all(
        unique.unique, [flat], outputs, first=first, inverse=inverse, counts=counts
    )
    if inverse and flat.ndim != x.ndim:
        (found[1 + first],) = shards.on_whole(calculus.reshape_like, found[1 + first], x)
    return found


@rule(ops.searchsorted, dynamic=True)
def _searchsorted(
    call: Call, table: ShardedValue, keys: ShardedValue, *, side: str
) -> list[ShardedValue]:
    if table.axis is None:
        keys = split_if_replicated(keys)
        return shards.on_each(call.op, [table, keys], keys.axis, side=side)
    keys = _split_if_large(keys)
    outputs = [(call.outputs[0], keys.sharding)]
    return shards.on_all(searching.searchsorted, [table, keys], outputs, side=side)


@rule(ops.isin, dynamic=True)
def _isin(
    call: Call, keys: ShardedValue, members: ShardedValue, *, invert: bool
) -> list[ShardedValue]:
    keys = _split_if_large(keys)
    outputs, options = [(call.outputs[0], keys.sharding)], {"split": members.axis is not None}
    return shards.on_all(searching.isin, [keys, members], outputs, invert=invert, **options)


def _split_if_large(keys: ShardedValue) -> ShardedValue:
    """Every device looks up replicated keys for itself, which is worth it only for a few."""
    return split_if_replicated(keys) if keys.spec.nbytes > MAX_INLINE_BYTES else keys
