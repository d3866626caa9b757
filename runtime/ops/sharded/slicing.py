"""Reads and writes by a slice, an integer or a mask on the split axis, which each shard applies."""

from typing import Any

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import find_op
from ringleader.core.ops.indexing import Key
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import layout, redistributed, spans
from ringleader.runtime.ops.sharded.selection import Selection, as_slice, is_backwards, own_indices
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def read_slice(ranks: Ranks, x: Array, *indices: Array, op: str, key: Key, axis: int) -> Array:
    """Take each shard's part of a slice. For a negative step, the parts are in reverse order."""
    selection = Selection(x.ndim, key, indices)
    item = selection.item(axis)
    own = as_slice(_own(ranks, x, axis, item), backwards=is_backwards(item))
    key, tensors = selection.replacing(axis, own)
    return find_op(op).kernel(x, *tensors, key=key)  # type: ignore[no-any-return]


@spmd
def read_row(
    ranks: Ranks, x: Array, *indices: Array, op: str, key: Key, axis: int, target: int | None
) -> Array:
    """Take one index of the split axis, and replicate it or split it evenly along `target`."""
    selection = Selection(x.ndim, key, indices)
    key, tensors = selection.replacing(axis, as_slice(_own(ranks, x, axis, selection.item(axis))))
    source = Selection(x.ndim, key, tensors).result_axis(axis)
    target = None if target is None else target + (source <= target)
    row = find_op(op).kernel(x, *tensors, key=key)
    return redistributed(ranks, row, source, target, None).squeeze(source)


@spmd
def write(
    ranks: Ranks,
    x: Array,
    value: Array,
    *indices: Array,
    op: str,
    key: Key,
    axis: int,
    source: int | None,
    along: int | None,
) -> Array:
    """Write, taking a slice in ascending order. See `matched` for the value."""
    selection = Selection(x.ndim, key, indices)
    item, tensors = selection.item(axis), list(indices)
    if selection.positions[axis] in selection.masks:
        count = int(np.count_nonzero(item))
    else:
        count = len(own := _own(ranks, x, axis, item))
        item = as_slice(own) if isinstance(item, tuple) else own.start
        key, tensors = selection.replacing(axis, item)
    value = matched(ranks, value, source, along, count)
    return find_op(op).kernel(x, value, *tensors, key=key) if count else x


def matched(ranks: Ranks, value: Array, source: int | None, along: int | None, count: int) -> Array:
    """Return what this rank writes of a value that is split along `source`.

    That is `count` slices of the axis `along`, or all of it if it is broadcast.
    """
    shape, _ = layout(ranks, value, source)
    if along is None or shape[along] == 1:
        return redistributed(ranks, value, source, None, None)
    if sum(counts := ranks.lengths(count)) != shape[along]:
        raise InvalidArgumentError(f"a value of shape {shape} does not fit {sum(counts)} places")
    return redistributed(ranks, value, source, along, counts)


def _own(ranks: Ranks, x: Array, axis: int, item: Any) -> range:
    lengths = ranks.lengths(x.shape[axis])
    return own_indices(item, spans(lengths)[ranks.rank], sum(lengths))
