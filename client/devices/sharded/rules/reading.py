"""Indexing. A slice or a mask leaves elements where they are, and arrays of integers fetch them."""

from ringleader.client.devices.sharded import shardings, shards
from ringleader.client.devices.sharded.rules.indices import (
    aligned_with_mask,
    is_filter,
    split_along_a_pick,
    split_indices,
    with_flat_mask,
    without_masks,
    works_on_each,
)
from ringleader.client.devices.sharded.shardings import grows, spread
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue, Sharding
from ringleader.core.ops import find_op, indexing
from ringleader.core.ops.indexing import ALL, Key
from ringleader.runtime.ops.sharded import picking, slicing
from ringleader.runtime.ops.sharded.redistribution import spans
from ringleader.runtime.ops.sharded.selection import Selection, as_slice, is_backwards, own_indices


@rule(indexing.getitem, find_op("last_writes"), dynamic=True)
def _read(
    call: Call, x: ShardedValue, *indices: ShardedValue, key: Key
) -> list[ShardedValue] | None:
    (spec,), selection = call.outputs, Selection(x.ndim, key, indices)
    if works_on_each(x, selection, spec):
        return [_sliced(call, x, selection)]
    if not selection.picked_ndim:
        is_large = spec.nbytes > shardings.SMALL_BYTES
        sharding = spread(call.placement, spec.shape) if is_large else REPLICATED
        options = {"op": call.op.name, "key": key, "axis": x.axis, "target": sharding.axis}
        return shards.on_all(slicing.read_row, [x, *indices], [(spec, sharding)], **options)
    if not selection.masks:
        return _picked(call, x, selection)
    if not all(mask.ndim for mask in selection.masks.values()):
        return None
    if is_filter(selection):
        return _filtered(call, x, selection)
    key, integers = without_masks(selection)
    return shards.on_whole(call.op, x, *integers, key=key)


def _sliced(call: Call, x: ShardedValue, selection: Selection) -> ShardedValue:
    (spec,), axis = call.outputs, x.axis
    assert axis is not None
    if grows(x, spec):
        x = shards.redistributed(x, call.placement.even(x.shape, axis))
    inputs, lengths = [x, *map(shards.replicated, selection.tensors.values())], x.sharding.lengths
    item, split = selection.item(axis), selection.result_axis(axis)
    backwards = is_backwards(item)
    if item == ALL:
        (result,) = shards.on_each(call.op, inputs, split, key=selection.key)
    elif None in lengths:
        options = {"op": call.op.name, "key": selection.key, "axis": axis}
        (result,) = shards.on_all(slicing.read_slice, inputs, [(spec, Sharding(split))], **options)
    else:
        owns = (own_indices(item, span, x.shape[axis]) for span in spans(lengths))
        keys = (selection.replacing(axis, as_slice(own, backwards=backwards))[0] for own in owns)
        result = shards.on_each_with(call.op, inputs, split, [{"key": key} for key in keys])
    # Backwards, the parts change places, as the device copies each to where it belongs.
    return ShardedValue(call.placement, result.parts[::-1], split) if backwards else result


def _filtered(call: Call, x: ShardedValue, selection: Selection) -> list[ShardedValue] | None:
    x, indices, first = aligned_with_mask(x, selection)
    if x.axis == first:
        return shards.on_each(call.op, [x, *indices], selection.at, key=selection.key)
    flat = with_flat_mask(x, indices, first)
    return flat and shards.on_whole(call.op, *flat, key=selection.key)


def _picked(call: Call, x: ShardedValue, selection: Selection) -> list[ShardedValue]:
    (spec,), at = call.outputs, selection.at
    sharding = spread(call.placement, shape := spec.shape[at : at + selection.picked_ndim])
    indices = split_indices([*selection.tensors.values()], shape, sharding)
    split = sharding.axis or 0
    is_small = x.spec.known and x.spec.nbytes * len(x.parts) <= spec.nbytes
    if call.op is indexing.getitem and (x.axis is None or is_small):
        inputs = [shards.replicated(x), *indices]
        return shards.on_each(call.op, inputs, at + split, key=selection.key)
    x = split_along_a_pick(x, selection)
    options = {"op": call.op.name, "key": selection.key, "axis": x.axis, "split": split}
    outputs = [(spec, sharding.along(at + split))]
    return shards.on_all(picking.read_picks, [x, *indices], outputs, **options)
