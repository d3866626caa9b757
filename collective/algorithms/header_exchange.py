"""Patterns for the header exchange, the all-gather of one frame with which every call begins.

A group keeps to one pattern whatever the call, so it completes even if the ranks' calls differ.
"""

from collections.abc import Iterator

from ringleader.collective.algorithms.neighbours import doublings, others
from ringleader.collective.engine.pattern import Action, Hop


def direct(rank: int, size: int) -> Iterator[Hop]:
    """Everyone writes to everyone, in one round."""
    yield from (Hop(Action.SEND_TRIMMED, peer, rank) for peer in others(rank, size))
    yield from (Hop(Action.RECEIVE, peer, peer) for peer in others(rank, size))


def bruck(rank: int, size: int) -> Iterator[Hop]:
    """In round k, each rank passes all that it knows to the rank 2**k before it."""
    for distance in doublings(size):
        behind, ahead = (rank - distance) % size, (rank + distance) % size
        action = Action.SEND_WHOLE if 2 * distance < size else Action.SEND_TRIMMED
        offsets = range(min(distance, size - distance))
        yield from (Hop(action, behind, (rank + i) % size) for i in offsets)
        yield from (Hop(Action.RECEIVE, ahead, (ahead + i) % size) for i in offsets)


def recursive_doubling(rank: int, size: int) -> Iterator[Hop]:
    """For a power of two. In round k, pairs of ranks 2**k apart swap all that they know.

    Unlike in Bruck's, each write has one coming back, which carries TCP's acknowledgement.
    """
    for distance in doublings(size):
        peer = rank ^ distance
        action = Action.SEND_WHOLE if 2 * distance < size else Action.SEND_TRIMMED
        yield from (Hop(action, peer, rank & -distance | i) for i in range(distance))
        yield from (Hop(Action.RECEIVE, peer, peer & -distance | i) for i in range(distance))
