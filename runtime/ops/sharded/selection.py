"""How the items of an index line up with the axes of an array, and with those that it selects."""

import bisect
from collections.abc import Sequence
from typing import Any

from ringleader.core.errors import OutOfRangeError
from ringleader.core.ops.indexing import ALL, ELLIPSIS, TENSOR, Key


class Selection:
    """An index, by NumPy's rules. Its tensors may be arrays or sharded values.

    A position is that of an item in `key`, which has an item for every axis. Integers, arrays of
    them and masks are `picks`. They broadcast together, to `picked_ndim` axes of the selection that
    start at `at`. Each slice and None keeps an axis of its own.
    """

    def __init__(self, ndim: int, key: Key, indices: Sequence[Any]) -> None:
        used = sum(map(_axes_used, [*indices, *(item for item in key if item != TENSOR)]))
        # The ellipsis stays, though it stands for no axis now, because it parts the picks.
        end = key.index(ELLIPSIS) if ELLIPSIS in key else len(key)
        self.key = key = (*key[:end], *[ALL] * (ndim - used), *key[end:])
        given = (position for position, item in enumerate(key) if item == TENSOR)
        self.tensors: dict[int, Any] = dict(zip(given, indices, strict=True))
        self.masks = {p: index for p, index in self.tensors.items() if index.dtype.kind == "b"}
        # For each axis of the array, the position of its item.
        items = enumerate(self.tensors.get(p, item) for p, item in enumerate(key))
        self.positions = [position for position, item in items for _ in range(_axes_used(item))]
        self.kept = [p for p, item in enumerate(key) if item is None or isinstance(item, tuple)]
        self.picks = picks = [p for p, i in enumerate(key) if i == TENSOR or isinstance(i, int)]
        ndims = (1 if p in self.masks else index.ndim for p, index in self.tensors.items())
        self.picked_ndim = max(ndims, default=0)
        self.ndim = len(self.kept) + self.picked_ndim
        are_together = picks and picks[-1] - picks[0] < len(picks)
        self.at = bisect.bisect(self.kept, picks[0]) if are_together else 0

    def item(self, axis: int) -> Any:
        """Return what indexes an axis: an int, a slice as a tuple, or a tensor."""
        position = self.positions[axis]
        return self.tensors.get(position, self.key[position])

    def result_axis(self, axis: int) -> int:
        """Return the axis of the selection that comes of a sliced axis or of a mask's."""
        if (position := self.positions[axis]) not in self.kept:
            return self.at
        place = self.kept.index(position)
        return place if place < self.at else place + self.picked_ndim

    def value_axis(self, axis: int, value: Any) -> int | None:
        """Return the axis of a value that runs along one of the selection's, if one does."""
        own: int = axis - self.ndim + value.ndim
        return None if own < 0 or value.shape[own] == 1 else own

    def replacing(self, axis: int, item: Any) -> tuple[Key, list[Any]]:
        """Return the key and its tensors, with an int or a slice for one axis."""
        position = self.positions[axis]
        key = (*self.key[:position], item, *self.key[position + 1 :])
        return key, [index for p, index in self.tensors.items() if p != position]


def _axes_used(item: Any) -> int:
    if item is None or isinstance(item, int | tuple | str):
        return int(item not in (None, ELLIPSIS))
    return int(item.ndim) if item.dtype.kind == "b" else 1


def own_indices(item: Any, span: range, length: int) -> range:
    """Return which of a shard's indices a slice or an integer takes, in ascending order."""
    if isinstance(item, tuple):
        taken = range(length)[slice(*item)]
        taken = taken if taken.step > 0 else taken[::-1]
    elif -length <= (index := int(item)) < length:
        taken = range(index % length, index % length + 1)
    else:
        raise OutOfRangeError(f"index {index} is out of range for length {length}")
    own = taken[bisect.bisect_left(taken, span.start) : bisect.bisect_left(taken, span.stop)]
    return range(own[0] - span.start, own[-1] - span.start + 1, own.step) if own else range(0)


def is_backwards(item: Any) -> bool:
    """Whether an item is a slice with a negative step."""
    return isinstance(item, tuple) and (item[2] or 1) < 0


def as_slice(indices: range, *, backwards: bool = False) -> tuple[int, int | None, int]:
    """Return the item that takes ascending indices, or the same from the last to the first."""
    if backwards and indices:
        return indices[-1], indices[0] - 1 if indices[0] else None, -indices.step
    return indices.start, indices.stop, indices.step
