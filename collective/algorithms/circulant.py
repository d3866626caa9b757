"""Algorithms in which rank r talks only to r - 2**k and r + 2**k, modulo the group's size.

Each takes ceil(log2 p) rounds for any p. The all-gather (Bruck's) and the reduce-scatter (the same,
run backwards) also send the least possible, (p - 1)/p of the array.
"""

from collections.abc import Sequence

from ringleader.collective.algorithms.neighbours import doublings
from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    Copy,
    From,
    Receive,
    Reduce,
    Region,
    Schedule,
    Send,
    Wait,
    block,
)


def all_gather(rank: int, blocks: Sequence[Region]) -> Schedule:
    """Fill in every block, given this rank's own. Each round doubles what a rank has."""
    size = len(blocks)
    for distance in doublings(size):
        behind, ahead = (rank - distance) % size, (rank + distance) % size
        for i in range(min(distance, size - distance)):
            yield Send(behind, blocks[(rank + i) % size])
            yield Receive(ahead, blocks[(ahead + i) % size])
        yield Wait(receives=True)


def reduce_scatter(rank: int, terms: Sequence[Region], work: Sequence[Region]) -> Schedule:
    """Reduce this rank's block of `terms` into `work[rank]`, with no division.

    Each round halves the blocks that a rank looks after. `work` holds those, and may be `terms`.
    """
    size, held = len(terms), list(terms)
    if size == 1:
        yield Reduce(work[0], held)
    for distance in reversed(doublings(size)):
        behind, ahead = (rank - distance) % size, (rank + distance) % size
        offsets = range(min(distance, size - distance))
        leaving = [held[(ahead + i) % size] for i in offsets]
        yield from (Send(ahead, region) for region in leaving)
        for i in offsets:
            # The rank behind has done as this one has, so its blocks are as wide as those leaving.
            kept = (rank + i) % size
            yield Reduce(work[kept], [From(behind, leaving[i].wide), held[kept]])
            held[kept] = work[kept]


def all_to_all(rank: int, size: int) -> Schedule:
    """Forward a block that must go i ranks ahead by one hop for each bit of i.

    It sends each byte up to log2(p) times, so it suits only small blocks.
    """
    held = [block(rank, (rank + i) % size, INPUT) for i in range(size)]
    yield Copy(block(rank, rank, OUTPUT), held[0])
    for distance in doublings(size):
        for i in (i for i in range(size) if i & distance):
            origin = (rank - i % (2 * distance)) % size
            yield Send((rank + distance) % size, held[i])
            if i < 2 * distance:
                held[i] = block(origin, rank, OUTPUT)
            else:
                held[i] = block(origin, (origin + i) % size).scratch((i, distance))
            yield Receive((rank - distance) % size, held[i])
        yield Wait(receives=True)
