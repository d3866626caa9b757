"""Repeats slices along the split axis, each its own number of times."""

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import even, spans
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def repeat(ranks: Ranks, x: Array, counts: Array, *, axis: int) -> Array:
    """The result is split evenly: a slice goes once to each rank that needs it, with a count."""
    counts = np.broadcast_to(counts.astype(np.intp, copy=False), x.shape[axis])
    if counts.min(initial=0) < 0:
        raise InvalidArgumentError("repeats cannot be negative")
    # In doubles, which cannot wrap around.
    if ranks.all_reduce(counts.sum(dtype=np.float64)) >= np.iinfo(np.intp).max:
        raise InvalidArgumentError("the repeats are too many")
    made = ranks.lengths(counts.sum())
    ends = np.cumsum(counts)
    ends += sum(made[: ranks.rank])
    rows, pieces, shares = np.moveaxis(x, axis, 0), [], []
    for span in spans(even(sum(made), ranks.size)):
        first, last = np.searchsorted(ends, [span.start, span.stop - 1], "right")
        needed = slice(first, last + 1)
        share = np.minimum(ends[needed], span.stop)
        share -= np.maximum(ends[needed] - counts[needed], span.start)
        pieces.append(rows[needed][share > 0])
        shares.append(share[share > 0])
    del ends
    sent = [*map(len, shares)]
    rows, counts = (ranks.all_to_all(_joined(each), sent) for each in (pieces, shares))
    return np.moveaxis(np.repeat(rows, counts, 0), 0, axis)


def _joined(pieces: list[Array]) -> Array:
    """Concatenate, and free the pieces."""
    joined = np.concatenate(pieces)
    pieces.clear()
    return joined
