"""Variables. Each shard is a cell of its own, so the split never changes.

A rule first gives each device its share of the operands. One collective then makes the call on all
of the cells, as a transaction.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import SMALL_BYTES, own_axis
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue, Sharding
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue
from ringleader.core.dtypes import Array
from ringleader.core.ops import (
    OpDef,
    Spec,
    calculus,
    indexing,
    linalg,
    manipulation,
    variables,
)
from ringleader.core.ops.indexing import ALL, TENSOR, Key
from ringleader.runtime.ops.sharded import variables as kernels
from ringleader.runtime.ops.sharded.redistribution import spans
from ringleader.runtime.ops.sharded.selection import Selection, as_slice, is_backwards, own_indices

_NOTHING = Spec(np.dtype(bool), (0,))


@rule(variables.create, dynamic=True, always=True)
def _create(call: Call, x: ShardedValue) -> list[ShardedValue]:
    # Workers cannot dial the client, so its cell is on the worker that makes its collectives.
    devices = call.placement.components
    host = next((device for device in devices if not device.is_local), None)
    cells = [
        dispatch(call.op, [part], {}, host if host and device.is_local else device)[0]
        for part, device in zip(x.parts, devices, strict=True)
    ]
    return [ShardedValue(call.placement, cells, x.axis)]


@rule(variables.read, variables.fetch, dynamic=True, always=True)
def _read(call: Call, variable: ShardedValue) -> list[ShardedValue]:
    return shards.on_all(_kernel(call.op), [variable], [(variable.spec, variable.sharding)])


@rule(variables.assign, variables.assign_add, variables.assign_sub, dynamic=True, always=True)
def _write(call: Call, variable: ShardedValue, value: ShardedValue) -> list[ShardedValue]:
    return _commit(call.op, variable, _share(variable, (), value))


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
    zero = np.zeros((), like.dtype)
    zeros = _filled(like, zero if like.dtype.kind == "b" else np.asarray(-zero))
    return shards.on_whole(indexing.index_add, zeros, updates, indices, key=(TENSOR,))[0]


@rule(variables.apply, dynamic=True, always=True)
def _apply(
    call: Call, variable: ShardedValue, *operands: ShardedValue, key: Key, op: str, options: Any
) -> list[ShardedValue]:
    value = operands[0]
    if op == indexing.setitem.name:
        index = dict(options)["key"]
        if key or operands[1:]:
            return _set_marked(variable, operands, key, index)
        each = [own if own is None else _setting(own) for own in _owned(variable, index)[1]]
        return _commit(call.op, variable, _share(variable, index, value), attributes=each)
    # The axis of `variable[key]` that is split, counted from the end.
    selection, split = Selection(variable.ndim, key, ()), None
    if variable.axis is not None and isinstance(selection.item(variable.axis), tuple):
        split = selection.result_axis(variable.axis) - selection.ndim
    if op == linalg.matmul.name and split == -1:
        # Each shard's result needs all the others, so this one is a read and then a write.
        old = shards.on_whole(variables.read if scope.trace else variables.fetch, variable)
        old = shards.on_whole(indexing.getitem, *old, key=key)
        new = shards.on_whole(linalg.matmul, *old, value)
        return shards.on_whole(call.op, variable, *new, **dict(_setting(key)))
    by_rows = op == linalg.matmul.name and split == -2
    value = shards.replicated(value) if by_rows else _share(variable, key, value)
    each = [own if own is None else _applying(own, op, options) for own in _owned(variable, key)[1]]
    return _commit(call.op, variable, value, attributes=each)


def _owned(variable: ShardedValue, key: Key) -> tuple[list[int], list[Key | None]]:
    """Return how much of the split axis a key takes on each shard, and its key there, if any."""
    if (axis := variable.axis) is None:
        return [], [key] * len(variable.parts)
    selection = Selection(variable.ndim, key, ())
    item, lengths = selection.item(axis), variable.sharding.lengths
    owns = [own_indices(item, span, variable.shape[axis]) for span in spans(lengths)]

    def own_key(own: range) -> Key:
        return selection.replacing(axis, as_slice(own) if isinstance(item, tuple) else own.start)[0]

    return [*map(len, owns)], [own_key(own) if own else None for own in owns]


def _share(variable: ShardedValue, key: Key, value: ShardedValue) -> ShardedValue:
    """Give each device what it needs of a value that broadcasts to `variable[key]`."""
    if (axis := variable.axis) is None:
        return shards.replicated(value)
    selection, (counts, _) = Selection(variable.ndim, key, ()), _owned(variable, key)
    if isinstance(item := selection.item(axis), tuple):
        along = selection.value_axis(selection.result_axis(axis), value)
        if along is not None and value.shape[along] is None:  # It may yet turn out to be broadcast.
            like = shards.on_whole(indexing.getitem, _filled(variable, np.zeros((), bool)), key=key)
            (value,) = shards.on_whole(calculus.broadcast_like, value, *like)
            along = selection.result_axis(axis)
        if along is not None and is_backwards(item):
            backwards = (*[ALL] * along, (None, None, -1))
            (value,) = shards.on_whole(indexing.getitem, value, key=backwards)
        sharding = Sharding(along, tuple(counts)).along(along)
    elif value.axis is not None and value.spec.known:  # All of it goes to the one shard.
        sharding = Sharding(value.axis, tuple(n * value.shape[value.axis] for n in counts))
    else:
        sharding = REPLICATED
    return shards.redistributed(value, sharding)


def _set_marked(
    variable: ShardedValue, operands: Sequence[ShardedValue], view: Key, key: Key
) -> list[ShardedValue]:
    """Make `variable[view][key] = value` on blank arrays, to find which elements get what."""

    def written(value: ShardedValue, dtype: Any) -> ShardedValue:
        blank = _filled(variable, np.zeros((), dtype))
        (part,) = shards.on_whole(indexing.getitem, blank, key=view) if view else [blank]
        (part,) = shards.on_whole(indexing.setitem, part, value, *operands[1:], key=key)
        (whole,) = shards.on_whole(indexing.setitem, blank, part, key=view) if view else [part]
        return shards.redistributed(whole, variable.sharding)

    mask = written(shards.shared(variable.placement, LocalValue.of(np.ones((), bool))), bool)
    values = written(operands[0], variable.dtype)
    (chosen,) = shards.on_each(indexing.getitem, [values, mask], 0, key=(TENSOR,))
    each = [_setting((TENSOR,))] * len(variable.parts)
    return _commit(variables.apply, variable, chosen, mask, attributes=each)


def _applying(key: Key, op: str, options: Any) -> Any:
    return ("key", key), ("op", op), ("options", options)


def _setting(index: Key) -> Any:
    return _applying((), indexing.setitem.name, (("key", index),))


def _filled(like: ShardedValue, scalar: Array) -> ShardedValue:
    value = shards.shared(like.placement, LocalValue.of(scalar))
    shapes = [{"shape": part.spec.shape} for part in like.parts]
    return shards.on_each_with(manipulation.broadcast_to, [value], like.axis, shapes)


def _commit(
    op: OpDef, variable: ShardedValue, *operands: ShardedValue, attributes: Sequence[Any] = ()
) -> list[ShardedValue]:
    """Run a variable's op on each shard, with that device's operands and attributes."""
    each = tuple(attributes or [()] * len(variable.parts))
    outputs = [(_NOTHING, REPLICATED)]
    shards.on_all(_kernel(op), [variable, *operands], outputs, op=op.name, attributes=each)
    return []


def _kernel(op: OpDef) -> OpDef:
    assert op.access is not None
    return kernels.BY_ACCESS[op.access]
