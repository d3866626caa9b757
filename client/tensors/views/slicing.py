"""Joins two indexes into one, so that a slice of a slice is one op from its base."""

from typing import Any

from ringleader.core.ops import Dims
from ringleader.core.ops.indexing import ALL, ELLIPSIS, TENSOR, Key


def joined(shape: Dims, first: Key, second: Key) -> Key | None:
    """Return the key for `x[first][second]`, which must be valid, or None if there is none."""
    if None in shape or TENSOR in first or TENSOR in second:
        return None
    lengths = iter(shape)
    # What `first` takes of each axis: an index or a range of them. None is a new axis.
    taken = [i if i is None else _pick(range(next(lengths)), i) for i in _full(first, len(shape))]
    remaining = _full(second, sum(not isinstance(each, int) for each in taken))[::-1]
    key: list[Any] = []
    for each in taken:
        if isinstance(each, int):
            key.append(each)
            continue
        while (item := remaining.pop()) is None:
            key.append(None)
        picked = _pick(range(1) if each is None else each, item)
        if each is not None:
            key.append(picked if isinstance(picked, int) else _as_slice(picked))
        elif picked == range(0):
            return None  # No key makes a new axis that is empty.
        elif isinstance(picked, range):
            key.append(None)
    return (*key, *remaining)


def _full(key: Key, ndim: int) -> list[Any]:
    """Return a key with an item for every axis."""
    items = [*key] if ELLIPSIS in key else [*key, ELLIPSIS]
    at = items.index(ELLIPSIS)
    items[at : at + 1] = [ALL] * (ndim - sum(item not in (None, ELLIPSIS) for item in key))
    return items


def _pick(indices: range, item: Any) -> Any:
    return indices[slice(*item) if isinstance(item, tuple) else item]


def _as_slice(indices: range) -> tuple[int, int | None, int]:
    if len(indices) < 2:
        return (indices[0], indices[0] + 1, 1) if indices else (0, 0, 1)
    stop = indices[-1] + (1 if indices.step > 0 else -1)
    return indices.start, None if stop < 0 else stop, indices.step
