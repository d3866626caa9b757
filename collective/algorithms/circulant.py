"""Algorithms in which rank r talks only to r - 2**k and r + 2**k, modulo the group's size.

Each takes ceil(log2 p) steps for any p. The all-gather (Bruck's) and the reduce-scatter (the same,
run backwards) also send the least possible, (p - 1)/p of the array.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ringleader.collective.algorithms.steps import (
    Buffer,
    Step,
    Steps,
    blocks_of,
    bounds_of,
    doublings,
)
from ringleader.collective.reduction import Reduction
from ringleader.core.dtypes import bytes_of


def all_gather(rank: int, data: memoryview, bounds: Sequence[int]) -> Steps[None]:
    """Fill in every block of `data`, given this rank's own. Each step doubles what a rank has."""
    size = len(bounds) - 1
    for distance in doublings(size):
        count = min(distance, size - distance)
        behind, ahead = (rank - distance) % size, (rank + distance) % size
        yield Step(
            [(behind, data[span]) for span in _spans(bounds, rank, count)],
            [(ahead, data[span]) for span in _spans(bounds, ahead, count)],
        )


def reduce_scatter(
    rank: int, reduction: Reduction, work: memoryview, bounds: Sequence[int]
) -> Steps[None]:
    """Leave this rank's block of `work` fully reduced. Each step halves what a rank looks after."""
    size = len(bounds) - 1
    scratch = bytes_of(np.empty(len(work), np.uint8))
    for distance in reversed(doublings(size)):
        count = min(distance, size - distance)
        behind, ahead = (rank - distance) % size, (rank + distance) % size
        kept = _spans(bounds, rank, count)
        yield Step(
            [(ahead, work[span]) for span in _spans(bounds, ahead, count)],
            [(behind, scratch[span]) for span in kept],
        )
        for span in kept:
            reduction.fold(work[span], [scratch[span], work[span]], 1)


def all_to_all(
    rank: int,
    outgoing: Sequence[Buffer],
    incoming: Sequence[memoryview],
    block_bytes: Callable[[int, int], int],
) -> Steps[None]:
    """Forward a block that must go i ranks ahead by one hop for each bit of i.

    It sends each byte up to log2(p) times, so it suits only small blocks.
    """
    size = len(outgoing)
    held = [outgoing[(rank + i) % size] for i in range(size)]
    for distance in doublings(size):
        hopping = [i for i in range(size) if i & distance]
        origins = ((rank - i % (2 * distance)) % size for i in hopping)
        sizes = [block_bytes(r, (r + i) % size) for r, i in zip(origins, hopping, strict=True)]
        arriving = memoryview(bytearray(sum(sizes)))
        yield Step(
            [((rank + distance) % size, b"".join(held[i] for i in hopping))],
            [((rank - distance) % size, arriving)],
        )
        for i, block in zip(hopping, blocks_of(arriving, bounds_of(sizes)), strict=True):
            held[i] = block
    for i, data in enumerate(held):
        incoming[(rank - i) % size][:] = data


def _spans(bounds: Sequence[int], first: int, count: int) -> list[slice]:
    """Return where `count` blocks lie, going round from the last to the first if need be."""
    size, end = len(bounds) - 1, first + count
    if end <= size:
        return [slice(bounds[first], bounds[end])]
    return [slice(bounds[first], bounds[size]), slice(0, bounds[end - size])]
