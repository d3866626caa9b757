"""All-reduce in which each rank reduces one slice and sends the result to everyone.

It moves the same bytes as a ring, 2n(p - 1)/p for each rank. Every element is folded once, in
rank order, so the bits depend on neither the array's size nor the transport.
"""

import numpy as np

from ringleader.collective.algorithms.steps import Buffer, Step, Steps
from ringleader.collective.reduction import Reduction
from ringleader.core.dtypes import Array, bytes_of

SEGMENT_BYTES = 256 << 10


def all_reduce(rank: int, size: int, reduction: Reduction, x: Array, out: Array) -> Steps[None]:
    """Reduce `x` into `out`, which is the same array or does not overlap it."""
    source, target, flat = bytes_of(x), bytes_of(out), out.reshape(-1)
    itemsize = x.itemsize
    segment = min(max(SEGMENT_BYTES // itemsize, 1), -(-x.size // size)) * itemsize
    rounds = -(-x.nbytes // (segment * size))
    # Starting from the next rank spreads the load, so nobody hears from everyone at once.
    others = [(rank + offset) % size for offset in range(1, size)]
    scratch = bytes_of(np.empty(segment * size, np.uint8))

    def part(view: memoryview, round: int, owner: int) -> memoryview:
        start = (round * size + owner) * segment
        return view[start : start + segment] if round >= 0 else view[:0]

    # Each receive is for bytes that were sent a step earlier, so the links never fall idle.
    # In place, a result lands on input that has left: its owner needed that input to compute it.
    for k in range(rounds + 3):
        mine = part(source, k - 1, rank)
        terms = [scratch[r * segment : r * segment + len(mine)] for r in range(size)]
        terms[rank] = mine
        sends: list[tuple[int, Buffer]] = [(r, part(source, k, r)) for r in others]
        sends += [(r, part(target, k - 2, rank)) for r in others]
        receives = [(r, terms[r]) for r in others]
        receives += [(r, part(target, k - 3, r)) for r in others]
        yield Step(sends, receives, flush=k == rounds + 2)
        if mine:
            start = ((k - 1) * size + rank) * segment // itemsize
            reduction.fold(flat[start : start + len(mine) // itemsize], terms, size)
