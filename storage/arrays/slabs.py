"""Cuts an array into slabs, so that one that is split along any axis can pass through a file.

A box is a range of indices on each axis. A slab is a small box whose row-major bytes are one run.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ringleader.core import dtypes
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.ops import Spec

Box: TypeAlias = tuple[range, ...]

SLAB_BYTES = 4 << 20


class Streamed(NamedTuple):
    """An array that is never whole in memory. Its `slabs` are made as they are written."""

    dtype: DType
    shape: Shape
    slabs: Iterable[Array]

    @property
    def nbytes(self) -> int:
        """The size of the whole array's data."""
        return Spec(self.dtype, self.shape).nbytes


def data_of(array: Array | Streamed) -> Iterator[memoryview]:
    """Yield an array's bytes in row-major order."""
    for slab in array.slabs if isinstance(array, Streamed) else [array]:
        yield dtypes.bytes_of(dtypes.packed(slab))


def cut(itemsize: int, box: Box) -> Iterator[Box]:
    """Yield in order the slabs of an array that holds a box. It must have an axis."""
    if 0 in (shape := shape_of(box)):
        return
    strides = [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]
    axis = sum(stride > SLAB_BYTES for stride in strides[:-1])
    steps = [*[1] * axis, max(1, SLAB_BYTES // strides[axis]), *shape[axis + 1 :]]
    yield from itertools.product(*map(_runs, box, steps))


def _runs(indices: range, length: int) -> list[range]:
    return [indices[at : at + length] for at in range(0, len(indices), length)]


def whole(shape: Shape) -> Box:
    """Return the box of all of an array."""
    return tuple(map(range, shape))


def shard_boxes(shape: Shape, axis: int, lengths: Sequence[int]) -> list[Box]:
    """Return the box that each shard holds."""
    box, bounds = whole(shape), itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [(*box[:axis], range(*each), *box[axis + 1 :]) for each in bounds]


def shape_of(box: Box) -> Shape:
    """Return the shape of an array that holds a box."""
    return tuple(map(len, box))


def overlap(a: Box, b: Box) -> int:
    """Return how many elements are in both boxes."""
    return math.prod(each.stop - each.start for each in within(a, b))


def within(box: Box, other: Box) -> tuple[slice, ...]:
    """Return the key that picks what is also in `other` from an array that holds `box`."""
    return tuple(
        slice(*(min(max(0, end - own.start), len(own)) for end in (theirs.start, theirs.stop)))
        for own, theirs in zip(box, other, strict=True)
    )
