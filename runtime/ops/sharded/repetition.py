"""Repeats slices along the split axis, each its own number of times."""

from typing import NamedTuple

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
    rows, counts, sent = _outgoing(np.moveaxis(x, axis, 0), counts, _cuts(ranks, counts))
    rows = ranks.all_to_all(rows, sent)
    counts = ranks.all_to_all(counts, sent)
    return np.moveaxis(np.repeat(rows, counts, 0), 0, axis)


class _Cut(NamedTuple):
    """The slices that one rank needs, and how many copies of the first and the last it does not."""

    needed: slice
    before: int
    after: int


def _cuts(ranks: Ranks, counts: Array) -> list[_Cut]:
    made, cuts = ranks.lengths(counts.sum()), []
    edges = np.full(len(counts) + 1, sum(made[: ranks.rank]))
    edges[1:] = counts
    np.cumsum(edges, out=edges)
    for span in spans(even(sum(made), ranks.size)):
        first = np.searchsorted(edges[1:], span.start, "right")
        end = np.searchsorted(edges[:-1], span.stop)
        before, after = max(0, span.start - edges[first]), max(0, edges[end] - span.stop)
        cuts.append(_Cut(slice(first, end), before, after))
    return cuts


def _outgoing(rows: Array, counts: Array, cuts: list[_Cut]) -> tuple[Array, Array, list[int]]:
    """Return the rows and the counts for each rank in turn, and how many each gets."""
    pieces, shares = [], []
    for needed, before, after in cuts:
        shares.append(counts[needed][counts[needed] > 0])
        shares[-1][:1] -= before
        shares[-1][-1:] -= after
        pieces.append(rows[needed][counts[needed] > 0])
    sent, rows = [*map(len, shares)], np.concatenate(pieces)
    del pieces
    return rows, np.concatenate(shares), sent
