"""Ops that read or write some of a tensor's elements, by NumPy's rules for indexing.

A `key` attribute has an item for each item of the index: an int, None, `ELLIPSIS`, a slice as
(start, stop, step), or `TENSOR`, which stands for the next of the op's index inputs.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ringleader.core.dtypes import Array, DType, accumulator, is_string
from ringleader.core.errors import InvalidArgumentError, OutOfRangeError
from ringleader.core.ops import rules
from ringleader.core.ops.calculus import same, zeros_like
from ringleader.core.ops.table import Dims, OpDef, Spec, copying, define

Key: TypeAlias = tuple[Any, ...]

ALL = (None, None, None)
ELLIPSIS = "..."
TENSOR = "tensor"


def numpy_index(key: Key, indices: Sequence[Any]) -> tuple[Any, ...]:
    """Return a key as NumPy takes it."""
    arrays = iter(indices)
    return tuple(next(arrays) if item == TENSOR else item for item in _plain_index(key))


@functools.lru_cache(maxsize=1024)
def _plain_index(key: Key) -> tuple[Any, ...]:
    return tuple(slice(*i) if isinstance(i, tuple) else ... if i == ELLIPSIS else i for i in key)


def axes_used(item: Any) -> int:
    """Return how many axes an item of a key indexes. A `Spec` stands for an index tensor."""
    if isinstance(item, Spec):
        return item.ndim if item.dtype.kind == "b" else 1
    return int(item not in (None, ELLIPSIS))


def _selection(x: Spec, indices: Sequence[Spec], key: Key) -> Dims:
    """Return the shape of `x[key]`."""
    specs = iter(indices)
    items = [next(specs) if item == TENSOR else item for item in key]
    if (skipped := x.ndim - sum(map(axes_used, items))) < 0:
        raise OutOfRangeError(f"too many indices for shape {x.shape}")
    if key.count(ELLIPSIS) > 1:
        raise OutOfRangeError("an index may have only one ellipsis")

    lengths, shape = iter(x.shape), list[Any]()
    picks: dict[int, Dims] = {}
    picks_start = 0
    for position, item in enumerate(items if ELLIPSIS in key else [*items, ELLIPSIS]):
        if not picks:
            picks_start = len(shape)
        if isinstance(item, Spec):
            picks[position] = _picked(item, tuple(itertools.islice(lengths, axes_used(item))))
        elif item is None:
            shape.append(1)
        elif item == ELLIPSIS:
            shape.extend(itertools.islice(lengths, skipped))
        elif isinstance(item, tuple):
            length = next(lengths)
            count = len(range(length or 0)[slice(*item)])
            shape.append(None if length is None else count)
        else:
            if (length := next(lengths)) is not None and not -length <= item < length:
                raise OutOfRangeError(f"index {item} is out of range for length {length}")
            picks[position] = ()
    try:
        picked = rules.broadcast(*picks.values())
    except InvalidArgumentError as error:
        raise OutOfRangeError(f"the index tensors' {error}") from None
    # Index tensors that stand together keep their place, and any others go first.
    at = picks_start if picks and max(picks) - min(picks) < len(picks) else 0
    return rules.new_tensor(x.dtype, (*shape[:at], *picked, *shape[at:])).shape


def _picked(index: Spec, lengths: Dims) -> Dims:
    if index.dtype.kind in "iu":
        return index.shape
    if index.dtype.kind != "b":
        raise OutOfRangeError(f"an index must be made of integers or bools, not {index.dtype}")
    if rules.agree(tuple(n or None for n in index.shape), lengths) is None:
        raise OutOfRangeError(f"a mask of shape {index.shape} does not fit axes of {lengths}")
    return (None,)


def _count_picked(x: Array, *indices: Array, key: Key) -> int:
    return max((int(np.count_nonzero(i)) for i in indices if i.dtype.kind == "b"), default=0)


def _getitem(x: Array, *indices: Array, key: Key) -> Array:
    if not indices:
        return np.array(x[_plain_index(key)], x.dtype)
    part = x[numpy_index(key, indices)]
    return part if type(part) is np.ndarray and part.base is None else np.array(part, x.dtype)


def _written_dtype(x: DType, value: DType) -> DType:
    """Strings widen, so that none is cut short."""
    dtype = rules.promote(x, value) if is_string(x) else x
    rules.require_writable(value, dtype)
    return dtype


def _setitem(x: Array, value: Array, *indices: Array, key: Key) -> Array:
    copy = x.astype(_written_dtype(x.dtype, value.dtype))
    return _setitem_in_place(copy, value, *indices, key=key)


def _setitem_in_place(x: Array, value: Array, *indices: Array, key: Key) -> Array:
    """NumPy checks every index and shape before it writes anything."""
    x[numpy_index(key, indices)] = value
    return x


def writing_rule(x: Spec, value: Spec, *indices: Spec, key: Key) -> Spec:
    """Check that `value` can go into `x[key]`."""
    place = _selection(x, indices, key)
    rules.require_broadcasts_to(value.shape, (1,) * (value.ndim - len(place)) + place)
    return Spec(_written_dtype(x.dtype, value.dtype), x.shape)


def _value_gradient(xp: Any, g: Any, y: Any, x: Any, value: Any, *indices: Any, key: Key) -> Any:
    picked = xp.apply(getitem, g, *indices, key=key)
    if all(index.dtype.kind == "b" or not index.ndim for index in indices):
        return picked
    return xp.where(xp.apply(_last_writes, g, *indices, key=key), picked, 0)


def _find_last_writes(x: Array, *indices: Array, key: Key) -> Array:
    """Where an index repeats, only the last value is kept, and only it has a gradient."""
    index, writers = numpy_index(key, indices), np.empty(x.shape, np.intp)
    numbers = np.arange(writers[index].size).reshape(writers[index].shape)
    writers[index] = numbers
    return np.asarray(writers[index] == numbers)


def add_at(array: Array, index: Any, updates: Array) -> None:
    """Add in place, once for each time that `index` names an element."""
    items = index if isinstance(index, tuple) else (index,)
    if array.ndim == updates.ndim == 1 and any(getattr(item, "ndim", 0) > 1 for item in items):
        # NumPy would not broadcast them, and would read past their end.
        updates = np.broadcast_to(updates, array[index].shape)
    totals = array.astype(accumulator(array.dtype), copy=False)
    np.add.at(totals, index, updates.astype(totals.dtype, copy=False))
    if totals is not array:
        array[...] = totals


def _index_add(x: Array, updates: Array, *indices: Array, key: Key) -> Array:
    result = x.copy()
    if any(index.dtype.kind != "b" for index in indices):
        add_at(result, numpy_index(key, indices), updates)
    else:
        result[numpy_index(key, indices)] += updates
    return result


def _along_rule(x: Spec, indices: Spec, *, axis: int) -> Spec:
    rules.require_integers(indices, "indices")
    if indices.ndim != x.ndim:
        raise InvalidArgumentError(f"shapes {x.shape} and {indices.shape} differ in dimensions")
    others = rules.replaced(x.shape, rules.axis_of(x.ndim, axis), 1)
    return Spec(x.dtype, rules.broadcast(others, indices.shape))


def _add_along_axis(x: Array, updates: Array, indices: Array, *, axis: int) -> Array:
    result, grid = x.copy(), list[Array](np.indices(x.shape, sparse=True))
    grid[axis] = indices
    add_at(result, tuple(grid), updates)
    return result


getitem = copying(
    "getitem",
    _getitem,
    lambda x, *indices, key: Spec(x.dtype, _selection(x, indices, key)),
    lambda xp, g, y, x, *indices, key: xp.apply(index_add, zeros_like(xp, x), g, *indices, key=key),
    length=_count_picked,
)
setitem: OpDef = copying(
    "setitem",
    _setitem,
    writing_rule,
    lambda xp, g, y, x, value, *indices, key: xp.apply(setitem, g, False, *indices, key=key),
    _value_gradient,
    in_place=_setitem_in_place,
)
_last_writes = define(
    "last_writes",
    _find_last_writes,
    lambda x, *indices, key: Spec(np.dtype(bool), _selection(x, indices, key)),
    length=_count_picked,
)
index_add: OpDef = define(
    "index_add",
    _index_add,
    writing_rule,
    same,
    lambda xp, g, y, x, updates, *indices, key: xp.apply(getitem, g, *indices, key=key),
    linear=True,
)
take_along_axis = copying(
    "take_along_axis",
    lambda x, indices, *, axis: np.take_along_axis(x, indices.astype(np.intp, copy=False), axis),
    _along_rule,
    lambda xp, g, y, x, at, axis: xp.apply(add_along_axis, zeros_like(xp, x), g, at, axis=axis),
)
add_along_axis: OpDef = define(
    "add_along_axis",
    _add_along_axis,
    lambda x, updates, indices, *, axis: x,
    same,
    lambda xp, g, y, x, updates, indices, axis: xp.take_along_axis(g, indices, axis=axis),
    linear=True,
)
