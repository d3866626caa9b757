"""Algorithms in which every rank talks to every other. No byte is ever forwarded.

In a reduction each rank owns one slice, and folds everyone's part of it once, in rank order. So
the bits depend on neither the array's size nor the transport.
"""

from collections.abc import Collection, Sequence

import numpy as np

from ringleader.collective.algorithms import tuning
from ringleader.collective.algorithms.steps import Buffer, Step, Steps, blocks_of, others
from ringleader.collective.reduction import Reduction
from ringleader.core.dtypes import bytes_of


def swap(rank: int, outgoing: Sequence[Buffer], incoming: Sequence[memoryview]) -> Steps[None]:
    """Send each other rank its block, and receive one from each."""
    peers = others(rank, len(outgoing))
    yield Step([(r, outgoing[r]) for r in peers], [(r, incoming[r]) for r in peers])


def reduce(
    rank: int,
    reduction: Reduction,
    source: memoryview,
    bounds: Sequence[int],
    results: Sequence[memoryview],
    audience: Collection[int],
) -> Steps[None]:
    """Reduce this rank's slice into `results[rank]`, and send that to the `audience`.

    A rank in the audience fills the rest of `results` too. Those may be the slices of `source`
    itself: a result lands only on input that has left, since its owner needed that input.
    """
    size, itemsize = len(results), reduction.dtype.itemsize
    slices, peers = blocks_of(source, bounds), others(rank, size)
    longest = max(map(len, slices))
    # With many ranks, shorter segments keep the working space bounded.
    segment = min(tuning.SEGMENT_BYTES, tuning.CHUNK_BYTES // size, longest)
    segment = max(segment // itemsize, 1) * itemsize
    scratch = bytes_of(np.empty(segment * size, np.uint8))
    listeners = [r for r in peers if r in audience]
    speakers = peers if rank in audience else []

    def part(view: memoryview, k: int) -> memoryview:
        return view[k * segment : (k + 1) * segment] if k >= 0 else view[:0]

    # Step k sends input k and then result k - 1, but does not wait for the others' result k - 1.
    # That is still on its way while input k is folded, so the links never fall idle.
    last = -(-longest // segment)
    for k in range(last + 1):
        mine = part(slices[rank], k)
        terms = [scratch[r * segment : r * segment + len(mine)] for r in range(size)]
        terms[rank] = mine
        sends: list[tuple[int, Buffer]] = [(r, part(slices[r], k)) for r in peers]
        sends += [(r, part(results[rank], k - 1)) for r in listeners]
        receives = [(r, part(results[r], k - 2)) for r in speakers]
        receives += [(r, terms[r]) for r in peers]
        if k == last:
            receives += [(r, part(results[r], k - 1)) for r in speakers]
        yield Step(sends, receives, flush=k == last)
        if mine:
            reduction.fold(part(results[rank], k), terms, size)
