"""Patterns for the header exchange, the all-gather of one frame with which every call begins.

A group keeps to one pattern whatever the call, so ranks that disagree about the call still meet.
"""

from collections.abc import Iterator

from ringleader.collective.algorithms.neighbours import doublings, others
from ringleader.collective.engine.pattern import Hop, Move


def direct(rank: int, size: int) -> Iterator[Hop]:
    """Everyone writes to everyone, in one step."""
    yield from (Hop(Move.DELIVER, peer, rank) for peer in others(rank, size))
    yield from (Hop(Move.RECEIVE, peer, peer) for peer in others(rank, size))


def bruck(rank: int, size: int) -> Iterator[Hop]:
    """In step k, each rank passes all that it knows to the rank 2**k before it."""
    for distance in doublings(size):
        behind, ahead = (rank - distance) % size, (rank + distance) % size
        move = Move.FORWARD if 2 * distance < size else Move.DELIVER
        offsets = range(min(distance, size - distance))
        yield from (Hop(move, behind, (rank + i) % size) for i in offsets)
        yield from (Hop(Move.RECEIVE, ahead, (ahead + i) % size) for i in offsets)


def recursive_doubling(rank: int, size: int) -> Iterator[Hop]:
    """For a power of two. In step k, pairs of ranks 2**k apart swap all that they know.

    Unlike in Bruck's, each write has one coming back, on which TCP's acknowledgement rides.
    """
    for distance in doublings(size):
        peer, move = rank ^ distance, Move.FORWARD if 2 * distance < size else Move.DELIVER
        yield from (Hop(move, peer, rank & -distance | i) for i in range(distance))
        yield from (Hop(Move.RECEIVE, peer, peer & -distance | i) for i in range(distance))
