"""Indexing by tensors, with NumPy's errors and the same result each time.

CuPy wraps an index that is out of range. Where an index repeats, its writes race and its additions
come in any order, so replicas would drift apart. So CuPy is given only checked indices, and all of
the values that it writes to one element are the same.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import accumulator
from ringleader.core.ops import Spec
from ringleader.core.ops.indexing import ELLIPSIS, TENSOR, Key, axes_used, numpy_index
from ringleader.runtime.gpu.elementwise import cast

_INDEX = np.dtype(np.intp)


class _Selection:
    """`x[key]`, for a key with tensors, as `view[picks]`: a vector of indices for each first axis.

    Each of the *rows* that this picks has the shape of the view's other axes.
    """

    def __init__(self, x: GpuArray, indices: Sequence[GpuArray], key: Key) -> None:
        view, picks = _without_basic_items(x, indices, key)
        try:
            self._picked = np.broadcast_shapes(*(index.shape for index in picks.values()))
        except ValueError:
            shapes = " ".join(str(index.shape) for index in picks.values())
            raise IndexError(f"shape mismatch: index tensors of shapes {shapes}") from None
        # Index tensors that stand together keep their place, and any others go first.
        places = [i for i, item in enumerate(key) if item == TENSOR or isinstance(item, int)]
        self._start = min(picks) if places[-1] - places[0] < len(places) else 0
        self._view = np.moveaxis(view, [*picks], range(len(picks)))
        self._row = self._view.shape[len(picks) :]
        self._count = math.prod(self._picked)
        self._picks = tuple(map(self._checked, picks.values(), self._view.shape))
        self.may_repeat = self._count > 1 and any(i.dtype.kind != "b" and i.ndim for i in indices)

    def read(self) -> GpuArray:
        """Return `x[key]`."""
        return self._from_rows(self._view[self._picks])

    def write(self, value: GpuArray) -> None:
        """Assign to `x[key]`. Where an index repeats, the last value is kept."""
        value = _at_most(value, len(self._picked) + len(self._row))
        rows = self._to_rows(cast(value, self._view.dtype))
        if self.may_repeat and value.size > 1:
            rows = rows[self._last_picks()]
        self._view[self._picks] = rows

    def add(self, updates: GpuArray) -> None:
        """Add to `x[key]`, once for each time that an element is picked."""
        dtype = self._view.dtype
        rows, picks = self._to_rows(cast(updates, accumulator(dtype))), self._picks
        if self.may_repeat:
            rows, chosen = _totals(rows, self._targets())
            picks = tuple(index[chosen] for index in picks)
        self._view[picks] = cast(cast(self._view[picks], rows.dtype) + rows, dtype)

    def last_writes(self) -> GpuArray:
        """Return whether `write` keeps each of its values."""
        is_last = self._last_picks() == np.arange(self._count, like=self._view)
        return self._from_rows(np.broadcast_to(_per_row(is_last, self._row), self._rows).copy())

    @property
    def _rows(self) -> tuple[int, ...]:
        return self._count, *self._row

    def _from_rows(self, rows: GpuArray) -> GpuArray:
        """Arrange the rows as `x[key]` is."""
        count = len(self._picked)
        rows = rows.reshape((*self._picked, *self._row))
        return np.moveaxis(rows, range(count), range(self._start, self._start + count))

    def _to_rows(self, value: GpuArray) -> GpuArray:
        start, count = self._start, len(self._picked)
        shape = (*self._row[:start], *self._picked, *self._row[start:])
        spread = np.broadcast_to(value, shape)
        return np.moveaxis(spread, range(start, start + count), range(count)).reshape(self._rows)

    def _checked(self, index: GpuArray, length: int) -> GpuArray:
        index = cast(index, _INDEX)
        outside = (index < -length) | (index >= length)
        if (self._count or not index.ndim) and outside.any():
            raise IndexError(f"index {int(index[outside][0])} is out of range for length {length}")
        return np.broadcast_to(np.where(index < 0, index + length, index), self._picked).ravel()

    def _targets(self) -> GpuArray:
        """Return a number for each row, which is the same for those that are picked alike."""
        targets = self._picks[0]
        for index, length in zip(self._picks[1:], self._view.shape[1:], strict=False):
            targets = targets * length + index
        return targets

    def _last_picks(self) -> GpuArray:
        """For each row, return the position of the last one that is picked alike."""
        if not (targets := self._targets()).size:
            return targets
        order = np.argsort(targets, kind="stable")
        return order[np.searchsorted(targets[order], targets, "right") - 1]


def _without_basic_items(
    x: GpuArray, indices: Sequence[GpuArray], key: Key
) -> tuple[GpuArray, dict[int, GpuArray]]:
    """Apply all of a key but its tensors. Return the view, and indices for some of its axes."""
    specs = iter([Spec(index.dtype, index.shape) for index in indices])
    skipped = x.ndim - sum(axes_used(next(specs) if item == TENSOR else item) for item in key)
    basic, picks, axis = list[Any](), {}, 0
    for kind, item in zip(key, numpy_index(key, indices), strict=True):
        if kind != TENSOR:
            basic.append(item)
            axis += skipped if kind == ELLIPSIS else not isinstance(item, int)
            continue
        is_mask = item.dtype.kind == "b"
        for index in np.nonzero(item.reshape(item.shape or 1)) if is_mask else [item]:
            # A mask with no axes picks from a new one.
            basic.append(None if is_mask and not item.ndim else slice(None))
            picks[axis], axis = index, axis + 1
    return x[tuple(basic)], picks


def _totals(rows: GpuArray, targets: GpuArray) -> tuple[GpuArray, GpuArray]:
    """Add up the rows that have one target, in a fixed order. Also return one position for each."""
    order = np.argsort(targets, kind="stable")
    rows, targets, span = rows[order], targets[order], 1
    # A scan by doubling, within each run of equal targets.
    while span < len(rows) and (joined := targets[span:] == targets[:-span]).any():
        sums = rows[span:] + rows[:-span]
        np.copyto(rows[span:], sums, where=_per_row(joined, rows.shape[1:]))
        span *= 2
    (ends,) = np.nonzero(targets != np.concatenate([targets[1:], targets[-1:] + 1]))
    return rows[ends], order[ends]


def _per_row(vector: GpuArray, row: tuple[int, ...]) -> GpuArray:
    return vector.reshape(vector.shape + (1,) * len(row))


def _at_most(value: GpuArray, ndim: int) -> GpuArray:
    """Drop the leading axes of length 1 that an assigned value may have."""
    return value.reshape(value.shape[max(0, value.ndim - ndim) :])


def part_of(x: GpuArray, key: Key) -> GpuArray:
    """Return the view that a key without tensors gives."""
    return x[numpy_index(key, ())]


def getitem(x: GpuArray, *indices: GpuArray, key: Key) -> GpuArray:
    """Return a copy of `x[key]`."""
    return _Selection(x, indices, key).read() if indices else part_of(x, key).copy()


def setitem_in_place(x: GpuArray, value: GpuArray, *indices: GpuArray, key: Key) -> GpuArray:
    """Assign to `x[key]` in one last kernel, so that an error leaves `x` as it was."""
    if (
        value.ndim > 1
        and key == (TENSOR,)
        and (indices[0].dtype, indices[0].shape) == (bool, x.shape)
    ):
        raise TypeError(f"a mask of every axis takes a value of at most one, not {value.ndim}")
    if indices:
        _Selection(x, indices, key).write(value)
    else:
        part = part_of(x, key)
        part[...] = cast(_at_most(value, part.ndim), x.dtype)
    return x


def setitem(x: GpuArray, value: GpuArray, *indices: GpuArray, key: Key) -> GpuArray:
    """Return a copy of `x` with `value` at `key`."""
    return setitem_in_place(x.copy(), value, *indices, key=key)


def add_in_place(x: GpuArray, updates: GpuArray, *indices: GpuArray, key: Key) -> GpuArray:
    """Add to `x[key]` in one last kernel."""
    if indices:
        _Selection(x, indices, key).add(updates)
    else:
        part = part_of(x, key)
        updates = np.broadcast_to(cast(updates, accumulator(x.dtype)), part.shape)
        part[...] = cast(cast(part, updates.dtype) + updates, x.dtype)
    return x


def index_add(x: GpuArray, updates: GpuArray, *indices: GpuArray, key: Key) -> GpuArray:
    """Return a copy of `x` with `updates` added at `key`."""
    return add_in_place(x.copy(), updates, *indices, key=key)


def last_writes(x: GpuArray, *indices: GpuArray, key: Key) -> GpuArray:
    """Return whether each value that is assigned to `x[key]` is kept."""
    if indices:
        return _Selection(x, indices, key).last_writes()
    return np.ones_like(part_of(x, key), bool)


def _grid(x: GpuArray, indices: GpuArray, axis: int) -> list[GpuArray]:
    grid = [_per_row(np.arange(n, like=x), x.shape[i + 1 :]) for i, n in enumerate(x.shape)]
    grid[axis] = indices
    return grid


def take_along_axis(x: GpuArray, indices: GpuArray, *, axis: int) -> GpuArray:
    """Pick from each of the vectors that lie along an axis."""
    return getitem(x, *_grid(x, indices, axis), key=(TENSOR,) * x.ndim)


def add_along_axis(x: GpuArray, updates: GpuArray, indices: GpuArray, *, axis: int) -> GpuArray:
    """Return a copy of `x` with `updates` added where `take_along_axis` picks."""
    return index_add(x, updates, *_grid(x, indices, axis), key=(TENSOR,) * x.ndim)
