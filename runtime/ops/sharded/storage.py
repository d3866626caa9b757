"""Writes split arrays to one file. The first rank writes, and gets one slab at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.ops import rules
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.spmd import spmd
from ringleader.storage.arrays import array_files, slabs
from ringleader.storage.urls import Url


@spmd
def save(
    ranks: Ranks, *inputs: Array, axes: Sequence[int | None], url: str, keys: Sequence[str] | None
) -> Array:
    """Write the file that the op "save" would. An input with no axis is whole on the first rank."""
    arrays = [
        x if axis is None else _streamed(ranks, x, axis)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    data = array_files.parts(target := Url.parse(url), keys, arrays)
    if ranks.rank == 0:
        ranks.files.write(target, data)
    # This makes the other ranks send their slabs in the order of the file.
    for _ in data:
        pass
    return np.empty(0)


def _streamed(ranks: Ranks, x: Array, axis: int) -> slabs.Streamed:
    # A rank that has no shard of the array gives one whose every length is 0.
    shapes = ranks.all_gather(np.array([x.shape]))
    lengths = shapes[:, axis].tolist()
    shape = rules.replaced(tuple(shapes.max(axis=0).tolist()), axis, sum(lengths))
    boxes = slabs.shard_boxes(shape, axis, lengths)

    def gathered() -> Iterator[Array]:
        for box in slabs.cut(x.itemsize, slabs.whole(shape)):
            sent = x[slabs.within(boxes[ranks.rank], box)].ravel()
            received = ranks.all_to_all(sent, [sent.size, *[0] * (ranks.size - 1)])
            if ranks.rank == 0:
                slab = np.empty(slabs.shape_of(box), x.dtype)
                for part in (slab[slabs.within(box, each)] for each in boxes):
                    part[...], received = (
                        received[: part.size].reshape(part.shape),
                        received[part.size :],
                    )
                yield slab

    return slabs.Streamed(x.dtype, shape, gathered())
