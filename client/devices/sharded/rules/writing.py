"""Assignment and addition through an index. The result is split as the array was."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.rules.indices import (
    aligned_with_mask,
    is_filter,
    split_along_a_pick,
    split_indices,
    with_flat_mask,
    without_masks,
    works_on_each,
)
from ringleader.client.devices.sharded.shardings import grows, split_if_replicated, spread
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue, Sharding
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.inference import predict
from ringleader.core.ops import Spec, calculus, indexing, manipulation
from ringleader.core.ops.indexing import ALL, Key
from ringleader.runtime.ops.sharded import picking, slicing
from ringleader.runtime.ops.sharded.redistribution import spans
from ringleader.runtime.ops.sharded.selection import Selection, as_slice, is_backwards, own_indices


@rule(indexing.setitem, indexing.index_add, dynamic=True)
def _write(
    call: Call, x: ShardedValue, value: ShardedValue, *indices: ShardedValue, key: Key
) -> list[ShardedValue] | None:
    if (dtype := call.outputs[0].dtype) != x.dtype:
        (x,) = shards.on_whole(manipulation.astype, x, dtype=dtype)  # Strings widen.
    (selected,) = predict(indexing.getitem, [x, *indices], {"key": key}).outputs
    written = _written(call, x, value, Selection(x.ndim, key, indices), selected)
    return written and [shards.split_as(written[0], x)]


def _written(
    call: Call, x: ShardedValue, value: ShardedValue, selection: Selection, selected: Spec
) -> list[ShardedValue] | None:
    operands = [value, *selection.tensors.values()]
    if x.axis is None:
        is_small = all(y.spec.known and not grows(x, y.spec) for y in operands)
        if is_small or not x.ndim:
            inputs = [x, *map(shards.replicated, operands)]
            return shards.on_each(call.op, inputs, None, key=selection.key)
        x = split_if_replicated(x)
    if not selection.picked_ndim or works_on_each(x, selection, selected):
        return [_through_slice(call, x, value, selection)]
    if not selection.masks:
        return _through_picks(call, x, value, selection, selected)
    if not all(mask.ndim for mask in selection.masks.values()):
        return None
    if is_filter(selection):
        return _through_mask(call, x, value, selection)
    key, integers = without_masks(selection)
    return shards.on_whole(call.op, x, value, *integers, key=key)


def _through_slice(
    call: Call, x: ShardedValue, value: ShardedValue, selection: Selection
) -> ShardedValue:
    """The split axis has a slice or an integer. A shard that it misses stays as it is."""
    axis = x.axis
    assert axis is not None
    item, indices = selection.item(axis), [*map(shards.replicated, selection.tensors.values())]
    is_slice = isinstance(item, tuple)
    along = selection.value_axis(selection.result_axis(axis), value) if is_slice else None
    if along is not None and is_backwards(item):
        (value,) = shards.on_whole(indexing.getitem, value, key=(*[ALL] * along, (None, None, -1)))
    if isinstance(item, ShardedValue) or not (x.spec.known and value.spec.known):
        return _by_kernel(call, x, value, indices, selection.key, along)
    owns = [own_indices(item, span, x.shape[axis]) for span in spans(x.sharding.lengths)]
    sharding = Sharding(along, tuple(map(len, owns))).along(along)
    if not is_slice and value.axis is not None:  # All of it goes to the one shard.
        sharding = Sharding(value.axis, tuple(len(own) * value.shape[value.axis] for own in owns))
    inputs, parts = [x, shards.redistributed(value, sharding), *indices], list(x.parts)
    for rank, (own, device) in enumerate(zip(owns, call.placement.components, strict=True)):
        # With nothing to write, the op must still check the other indices.
        if own or not any(owns):
            key, _ = selection.replacing(axis, as_slice(own) if is_slice else own.start)
            (parts[rank],) = dispatch(
                call.op, [y.parts[rank] for y in inputs], {"key": key}, device
            )
    return ShardedValue(call.placement, parts, axis)


def _through_mask(
    call: Call, x: ShardedValue, value: ShardedValue, selection: Selection
) -> list[ShardedValue] | None:
    x, indices, first = aligned_with_mask(x, selection)
    if (along := selection.value_axis(selection.at, value)) is None:
        inputs = [x, shards.replicated(value), *indices]
        return shards.on_each(call.op, inputs, x.axis, key=selection.key)
    if x.axis == first:
        return [_by_kernel(call, x, value, indices, selection.key, along)]
    if not (flat := with_flat_mask(x, indices, first)):
        return None
    (written,) = shards.on_whole(call.op, flat[0], value, *flat[1:], key=selection.key)
    return shards.on_whole(calculus.reshape_like, written, x)


def _by_kernel(
    call: Call,
    x: ShardedValue,
    value: ShardedValue,
    indices: list[ShardedValue],
    key: Key,
    along: int | None,
) -> ShardedValue:
    """Only the workers know how much of the value each of them needs."""
    options = {"op": call.op.name, "key": key, "axis": x.axis, "source": value.axis, "along": along}
    return shards.on_all(slicing.write, [x, value, *indices], [(x.spec, x.sharding)], **options)[0]


def _through_picks(
    call: Call, x: ShardedValue, value: ShardedValue, selection: Selection, selected: Spec
) -> list[ShardedValue]:
    at, x = selection.at, split_along_a_pick(x, selection)
    sharding = spread(call.placement, shape := selected.shape[at : at + selection.picked_ndim])
    indices = split_indices([*selection.tensors.values()], shape, sharding)
    split = sharding.axis or 0
    options = {"op": call.op.name, "key": selection.key, "axis": x.axis, "split": split}
    options |= {"source": value.axis, "along": selection.value_axis(at + split, value)}
    outputs = [(x.spec, x.sharding)]
    return shards.on_all(picking.write_picks, [x, value, *indices], outputs, **options)
