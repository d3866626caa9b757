"""Reads and writes by arrays of integers, which may name any shard's elements.

The arrays broadcast to the picks, which are split along their axis `split`. Each rank sends its
picks to the ranks that own the elements. It does so in rounds of a bounded size, so a rank that
owns everything that was picked needs no more memory than the others.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import OutOfRangeError
from ringleader.core.ops import indexing
from ringleader.core.ops.indexing import ALL, ELLIPSIS, TENSOR, Key
from ringleader.core.ops.rules import replaced
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import layout, own_part
from ringleader.runtime.ops.sharded.selection import Selection
from ringleader.runtime.ops.sharded.slicing import matched
from ringleader.runtime.ops.sharded.spmd import spmd

# A round brings one rank at most this, or half of the largest shard if that is more.
_ROUND_BYTES = 4 << 20
# What the coordinates of one pick take on their way, for each axis.
_PICK_BYTES = 32


@spmd
def read_picks(
    ranks: Ranks, x: Array, *indices: Array, op: str, key: Key | int, axis: int, split: int
) -> Array:
    """Run "last_writes", or else pick. An int for `key` is the axis of `take_along_axis`."""
    picks = _Picks(ranks, x, indices, key, axis, split)
    if op == "last_writes":
        return picks.last_writes()
    result, rows = np.empty(picks.selected_shape, x.dtype), picks.rows(x)
    for each in picks.rounds():
        asked = picks.asked(each)
        for columns in picks.columns:
            found = ranks.all_to_all(rows[(*each.rows, *columns)], asked)
            picks.in_front(result)[(*each.sent, *columns)] = found
    return result


@spmd
def write_picks(
    ranks: Ranks,
    x: Array,
    value: Array,
    *indices: Array,
    op: str,
    key: Key | int,
    axis: int,
    split: int,
    source: int | None,
    along: int | None,
) -> Array:
    """Run "setitem", or else add. See `read_picks` for `key`, and `matched` for the value."""
    picks, adds = _Picks(ranks, x, indices, key, axis, split), op != "setitem"
    value = matched(ranks, value, source, along, picks.shape[split])
    shape = picks.selected_shape
    value = picks.in_front(np.broadcast_to(value.reshape(value.shape[-len(shape) :]), shape))
    result, latest = x, None if adds else picks.no_writes()
    for each in picks.rounds():
        wins: Any = ... if latest is None else picks.note_writes(each, latest)
        for columns in picks.columns:
            given = ranks.all_to_all(value[(*each.sent, *columns)], each.counts)
            if not len(given):
                continue
            if result is x:  # A shard that nothing is written to is not copied.
                result = x.astype(accumulator(x.dtype) if adds else x.dtype)
            place = (*(row[wins] for row in each.rows), *columns)
            if adds:
                indexing.add_at(picks.rows(result), place, given)
            else:
                picks.rows(result)[place] = given[wins]
    return result.astype(x.dtype, copy=False)


class _Round(NamedTuple):
    """Some picks of this rank, by owner, and the rows of this rank that were picked, by sender."""

    sent: tuple[Array, ...]
    counts: Sequence[int]
    rows: tuple[Array, ...]


class _Picks:
    """This rank's picks. A row is what one pick selects, which has the axes of the slices."""

    def __init__(
        self,
        ranks: Ranks,
        x: Array,
        indices: Sequence[Array],
        key: Key | int,
        axis: int,
        split: int,
    ) -> None:
        self._ranks, self._split = ranks, split
        whole, lengths = layout(ranks, x, axis)
        if isinstance(key, int):
            grid = list[Array](np.indices(replaced(whole, key, 1), sparse=True))
            if grid[split].size != 1:
                grid[split] = own_part(ranks, grid[split], split)
            indices, key = replaced(tuple(grid), key, *indices), (TENSOR,) * x.ndim
        self._selection = selection = Selection(x.ndim, key, indices)
        picked = [i for i in range(x.ndim) if selection.positions[i] in selection.picks]
        self._axes = sorted(picked, key=lambda i: i != axis)
        self._lengths, self._ends = [whole[i] for i in self._axes], np.cumsum(lengths)
        self._indices = np.broadcast_arrays(*map(selection.item, self._axes))
        self.shape = self._indices[0].shape
        self._counts = ranks.lengths(self.shape[split])

        shape = self.rows(x).shape
        self._own, row = shape[: len(picked)], shape[len(picked) :]
        self.selected_shape = (*row[: selection.at], *self.shape, *row[selection.at :])
        largest = math.prod(replaced(whole, axis, max(lengths))) * x.itemsize
        budget, size = max(_ROUND_BYTES, largest // 2) // ranks.size, math.prod(row) * x.itemsize
        self._step = max(1, budget // (size + _PICK_BYTES * len(picked)))
        # Indices that cut a row into blocks, if it is too large for a round.
        self.columns: list[tuple[Any, ...]] = [()]
        if size > budget and row:
            width, before = max(1, max(row) * budget // size), [slice(None)] * row.index(max(row))
            self.columns = [(*before, slice(i, i + width)) for i in range(0, max(row), width)]

    def rows(self, x: Array) -> Array:
        """Return a sliced view of a shard: the split axis first, and then the other picked ones."""
        selection = self._selection
        key = tuple(ALL if p in selection.picks else i for p, i in enumerate(selection.key))
        places = [p for p, item in enumerate(key) if item != ELLIPSIS]
        picked = [places.index(selection.positions[axis]) for axis in self._axes]
        sliced: Array = x[indexing.numpy_index(key, ())]
        return np.moveaxis(sliced, picked, range(len(picked)))

    def in_front(self, selected: Array) -> Array:
        """Return a view of a selection with the axes of the picks first."""
        axes = range(len(self.shape))
        return np.moveaxis(selected, [self._selection.at + axis for axis in axes], axes)

    def rounds(self) -> Iterator[_Round]:
        """Send every pick to its owner."""
        ranks, count = self._ranks, math.prod(self.shape)
        most = math.prod(replaced(self.shape, self._split, max(self._counts)))
        for start in range(0, most, self._step):
            some = np.arange(start, min(start + self._step, count))
            sent = np.unravel_index(some, self.shape) if count else (some,) * len(self.shape)
            pairs = zip(self._indices, self._lengths, strict=True)
            rows = np.stack([checked(index[sent], length) for index, length in pairs], 1)
            owners = np.searchsorted(self._ends, rows[:, 0], "right")
            # NumPy sorts narrow integers by radix.
            order = np.argsort(owners.astype(np.min_scalar_type(ranks.size)), kind="stable")
            counts = np.bincount(owners, minlength=ranks.size).tolist()
            first, *others = ranks.all_to_all(rows[order], counts).T
            first = first - (self._ends[ranks.rank] - self._own[0])
            yield _Round(tuple(each[order] for each in sent), counts, (first, *others))

    def asked(self, each: _Round) -> list[int]:
        """Return how many rows each rank picked here."""
        return self._ranks.all_to_all(np.array(each.counts), [1] * self._ranks.size).tolist()  # type: ignore[no-any-return]

    def no_writes(self) -> Array:
        """Return zeros for `note_writes`."""
        total = math.prod(replaced(self.shape, self._split, sum(self._counts)))
        return np.zeros(self._own, np.min_scalar_type(total))

    def note_writes(self, each: _Round, latest: Array) -> Array:
        """Keep the number of each row's last pick in `latest`, and return which these are."""
        split, places = self._split, list(each.sent)
        places[split] = places[split] + sum(self._counts[: self._ranks.rank])
        own = np.ravel_multi_index(tuple(places), replaced(self.shape, split, sum(self._counts)))
        numbers = self._ranks.all_to_all(own.astype(latest.dtype), each.counts)
        np.maximum.at(latest, each.rows, numbers)
        return latest[each.rows] == numbers  # type: ignore[no-any-return]

    def last_writes(self) -> Array:
        """Return which elements of the selection no later pick names too."""
        latest, result = self.no_writes(), np.empty(self.selected_shape, bool)
        for each in self.rounds():
            self.note_writes(each, latest)
        for each in self.rounds():
            wins = self._ranks.all_to_all(self.note_writes(each, latest), self.asked(each))
            self.in_front(result)[each.sent] = wins.reshape(-1, *[1] * len(self._selection.kept))
        return result


def checked(indices: Array, length: int) -> Array:
    """Return indices counted from the front, or raise if one is out of range."""
    indices = indices.astype(np.intp, copy=False)
    if (bad := indices[(indices < -length) | (indices >= length)]).size:
        raise OutOfRangeError(f"index {bad[0]} is out of bounds for length {length}")
    return np.where(indices < 0, indices + length, indices)
