"""Algorithms for a group that has a board: memory that all its ranks have mapped.

What many ranks need is written once, and one barrier serves any number of ranks. Each iteration of
a loop reads what the one before posted. Reductions go in rank order.
"""

from collections.abc import Sequence

from ringleader.collective.algorithms.neighbours import others
from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    Barrier,
    Copy,
    Loop,
    Reduce,
    Region,
    Schedule,
)

# An area has room for two segments.
_TERMS, _RESULT = 0, 1


def reduce(rank: int, size: int, root: int | None, segment_bytes: int) -> Schedule:
    """Each rank reduces one share of each segment, for the root or with None for everyone."""
    peers, has_output = others(rank, size), root in (None, rank)

    def body() -> Schedule:
        for r in peers if has_output else ():
            place = OUTPUT.segment(2).share(r, size)
            yield Copy(place, place.posted(r, _RESULT))

        terms = [INPUT.segment(1).posted(r, _TERMS).share(rank, size) for r in range(size)]
        terms[rank] = own = INPUT.segment(1).share(rank, size)
        result = OUTPUT.segment(1).share(rank, size) if has_output else own.to_post(_RESULT)
        yield Reduce(result, terms, size)
        if root is None:
            yield Copy(own.to_post(_RESULT), result)

        offered = INPUT.segment()
        for r in peers:
            yield Copy(offered.to_post(_TERMS).share(r, size), offered.share(r, size))
        yield Barrier(INPUT.segment(2))

    yield Loop(segment_bytes, body())


def broadcast(rank: int, root: int, segment_bytes: int) -> Schedule:
    """Copy the root's input to every output."""
    place, offered = OUTPUT.segment(1), INPUT.segment()
    if rank == root:
        body = [Copy(place, INPUT.segment(1)), Copy(offered.to_post(), offered)]
    else:
        body = [Copy(place, place.posted(root))]
    yield Loop(segment_bytes, [*body, Barrier(place)])


def all_gather(rank: int, blocks: Sequence[Region], segment_bytes: int) -> Schedule:
    """Copy every rank's input to its block of every output."""
    places, offered = [block.segment(1) for block in blocks], INPUT.segment()
    copies = [Copy(places[r], places[r].posted(r)) for r in others(rank, len(blocks))]
    own = Copy(places[rank], INPUT.segment(1)), Copy(offered.to_post(), offered)
    yield Loop(segment_bytes, [*copies, *own, Barrier(places[rank])])
