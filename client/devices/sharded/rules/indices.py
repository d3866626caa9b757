"""Splits an array and the tensors of its index to suit each other, for a read or a write."""

from collections.abc import Sequence

from ringleader.client.devices.sharded import shardings, shards
from ringleader.client.devices.sharded.shardings import grows, own_axis, spread
from ringleader.client.devices.sharded.value import ShardedValue, Sharding
from ringleader.core.ops import Dims, Spec, manipulation, rules, searching
from ringleader.core.ops.indexing import TENSOR, Key
from ringleader.runtime.ops.sharded.selection import Selection


def works_on_each(x: ShardedValue, selection: Selection, selected: Spec) -> bool:
    """Whether the split axis is only sliced, and each device can afford the whole index."""
    if x.axis is None or not isinstance(selection.item(x.axis), tuple):
        return False
    size, most = len(x.parts), max(x.spec.nbytes, selected.nbytes)
    copied = sum(i.spec.nbytes for i in selection.tensors.values() if i.axis is not None)
    is_wide = not grows(x, selected) or selected.shape[selection.result_axis(x.axis)] >= size
    return is_wide and copied <= max(shardings.SMALL_BYTES, most // size)


def is_filter(selection: Selection) -> bool:
    """Whether the picks are one mask and single integers. An empty mask need not fit its axes."""
    arrays = [index for index in selection.tensors.values() if index.ndim]
    return len(arrays) == len(selection.masks) == 1 and 0 not in arrays[0].shape


def aligned_with_mask(
    x: ShardedValue, selection: Selection
) -> tuple[ShardedValue, list[ShardedValue], int]:
    """Split `x` and its one mask alike. Return them, and the mask's first axis in `x`."""
    ((position, mask),) = selection.masks.items()
    first = selection.positions.index(position)
    if x.axis is not None and 0 <= x.axis - first < mask.ndim:
        axis, sharding = x.axis - first, x.sharding
    else:
        sharding = spread(x.placement, mask.shape) if mask.axis is None else mask.sharding
        axis = sharding.axis or 0
    x, moved = shards.aligned([x, mask], [first + axis, axis], sharding)
    return x, [moved if p == position else i for p, i in selection.tensors.items()], first


def with_flat_mask(
    x: ShardedValue, indices: Sequence[ShardedValue], first: int
) -> list[ShardedValue] | None:
    """Merge the axes of a mask, and those of `x` from `first` that it covers."""
    (mask,) = (index for index in indices if index.ndim)
    end = first + mask.ndim
    shape = (*x.shape[:first], rules.product(x.shape[first:end]), *x.shape[end:])
    if None in shape and shape.count(None) + shape.count(0) > 1:
        return None  # A reshape can infer only one length.
    shape = tuple(-1 if length is None else length for length in shape)
    (x,) = shards.on_whole(manipulation.reshape, x, shape=shape)
    (flat,) = shards.on_whole(manipulation.reshape, mask, shape=(-1,))
    return [x, *(flat if index is mask else index for index in indices)]


def without_masks(selection: Selection) -> tuple[Key, list[ShardedValue]]:
    """Return the key and its tensors, with the positions of each mask's true elements for it."""
    key, indices = [], []
    for position, item in enumerate(selection.key):
        index = selection.tensors.get(position)
        if position in selection.masks:
            found = shards.on_whole(searching.nonzero, selection.masks[position])
        else:
            found = [] if index is None else [index]
        key += [TENSOR] * len(found) or [item]
        indices += found
    return tuple(key), indices


def split_along_a_pick(x: ShardedValue, selection: Selection) -> ShardedValue:
    """Split `x` along an axis that is picked from, if it is not."""
    picked = [axis for axis, p in enumerate(selection.positions) if p in selection.picks]
    if x.axis in picked:
        return x
    longest = max(picked, key=lambda axis: float("inf") if x.shape[axis] is None else x.shape[axis])
    return shards.redistributed(x, x.placement.even(x.shape, longest))


def split_indices(
    indices: Sequence[ShardedValue], shape: Dims, sharding: Sharding
) -> list[ShardedValue]:
    """Split tensors that broadcast to `shape`, given an even split of that."""
    axes = [own_axis(index, shape, sharding.axis) for index in indices]
    moved = [
        index
        if axis is None
        else shards.redistributed(index, index.placement.even(index.shape, axis))
        for index, axis in zip(indices, axes, strict=True)
    ]
    return shards.aligned(moved, axes, sharding)
