"""Patterns for the header exchange, the all-gather of one frame with which every call begins.

A group keeps to one pattern whatever the call, so ranks that disagree about the call still meet.
"""

from collections.abc import Iterator

from ringleader.collective.algorithms.neighbours import doublings, others
from ringleader.collective.algorithms.trees import Tree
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


def up_and_down(rank: int, size: int, tree: Tree) -> Iterator[Hop]:
    """Frames go up a tree and down again: more steps, but the fewest writes that will do."""
    for child, below in tree.children.items():
        yield from (Hop(Move.RECEIVE, child, origin) for origin in sorted(below))
    if tree.parent is not None:
        known = sorted([rank, *tree.descendants])
        yield from (Hop(Move.FORWARD, tree.parent, origin) for origin in known)
        yield from (Hop(Move.RECEIVE, tree.parent, r) for r in range(size) if r not in known)
    for child, below in tree.children.items():
        move = Move.FORWARD if len(below) > 1 else Move.DELIVER
        yield from (Hop(move, child, origin) for origin in range(size) if origin not in below)
