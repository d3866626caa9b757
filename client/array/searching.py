"""Functions that sort, search, and find distinct elements."""

from typing import Any, NamedTuple

from ringleader.client.array.manipulation import take
from ringleader.client.array.statistics import reduce
from ringleader.client.tensors.operands import pair
from ringleader.client.tensors.tensor import Tensor, apply, apply_all
from ringleader.core.arguments import integer
from ringleader.core.ops import searching as ops


class UniqueAll(NamedTuple):
    """The distinct elements, where each is first, which each element is, and how many there are."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """The distinct elements, and how many of each there are."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """The distinct elements, and which of them each element is."""

    values: Tensor
    inverse_indices: Tensor


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return where the largest element is first, along an axis or in the flattened tensor."""
    return reduce(ops.argmax, x, None if axis is None else integer(axis, "axis"), keepdims)


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return where the smallest element is first, along an axis or in the flattened tensor."""
    return reduce(ops.argmin, x, None if axis is None else integer(axis, "axis"), keepdims)


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sort along an axis. NaN counts as the largest."""
    axis = integer(axis, "axis")
    return apply(ops.sort, x, axis=axis, descending=bool(descending), stable=bool(stable))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the indices that would sort along an axis."""
    axis = integer(axis, "axis")
    return apply(ops.argsort, x, axis=axis, descending=bool(descending), stable=bool(stable))


def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Tensor:
    """Return where each of `x2` would go in the vector `x1`, which is sorted or has a `sorter`."""
    ordered = x1 if sorter is None else take(x1, sorter)
    return apply(ops.searchsorted, *_compared(ordered, x2), side=str(side))


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of `x1` is among those of `x2`."""
    return apply(ops.isin, *_compared(x1, x2), invert=bool(invert))


def _compared(x1: Any, x2: Any) -> Any:
    return map(Tensor, pair(x1, x2, any_integer=True))


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """Return the indices, on each axis, of the elements that are not zero."""
    return tuple(apply_all(ops.nonzero, x))


def unique_values(x: Any, /) -> Tensor:
    """Return the distinct elements in order. No NaN equals another."""
    return apply(ops.unique, x, first=False, inverse=False, counts=False)


def unique_counts(x: Any, /) -> UniqueCounts:
    """Return `unique_values`, and how many of each there are."""
    return UniqueCounts(*apply_all(ops.unique, x, first=False, inverse=False, counts=True))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """Return `unique_values`, and the indices that make `x` of them."""
    return UniqueInverse(*apply_all(ops.unique, x, first=False, inverse=True, counts=False))


def unique_all(x: Any, /) -> UniqueAll:
    """Return `unique_values`, with first indices, inverse indices and counts."""
    return UniqueAll(*apply_all(ops.unique, x, first=True, inverse=True, counts=True))
