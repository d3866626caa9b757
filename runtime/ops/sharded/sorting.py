"""Sorts along the split axis.

Each rank sorts its shard into a run. The ranks then find where to cut the runs so that each gets an
even share of the result, exchange the pieces, and merge them. Equal keys are ordered by rank and
then by position, so the sort is stable, and the shares are even whatever the keys are.
"""

import math
from collections.abc import Sequence

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.ops import searching
from ringleader.runtime.ops.sharded.columns import by_column
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import even, rebalanced, spans
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def sort(ranks: Ranks, x: Array, *, axis: int, descending: bool, stable: bool) -> Array:
    """Sort along `axis`, and split the result evenly along it."""
    return by_column(
        ranks,
        x,
        axis,
        lambda columns: sorted_here(columns, descending, stable),
        lambda column: sorted_share(ranks, rebalanced(ranks, column, 0), descending, stable),
    )


@spmd
def argsort(ranks: Ranks, x: Array, *, axis: int, descending: bool, stable: bool) -> Array:
    """Return the indices that would sort along `axis`, split evenly along it."""

    def on_split_column(column: Array) -> Array:
        permutation = Permutation(ranks)
        permutation.sort(column, descending, stable)
        return permutation.indices().astype(np.intp)

    return by_column(ranks, x, axis, lambda x: _order(x, descending, stable), on_split_column)


def sorted_share(ranks: Ranks, x: Array, descending: bool = False, stable: bool = False) -> Array:
    """Return this rank's even share of a split vector, sorted."""
    x = sorted_here(x, descending, stable)
    x = ranks.all_to_all(x, _even_counts(ranks, x, descending))
    return sorted_here(x, descending, stable)


class Permutation:
    """The moves that sort a split vector. Indices are kept in the narrowest dtype, to save room."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def sort(self, x: Array, descending: bool = False, stable: bool = True) -> Array:
        """Return this rank's even share of the sorted vector, and remember the moves."""
        ranks = self._ranks
        self._lengths = ranks.lengths(len(x))
        narrow = np.min_scalar_type(sum(self._lengths))
        x = rebalanced(ranks, x, 0)
        self._into_run: Array = _order(x, descending, stable).astype(narrow)
        x = x[self._into_run]
        self._sent = _even_counts(ranks, x, descending)
        x = ranks.all_to_all(x, self._sent)
        # A stable sort notices the runs, and only merges them.
        self._merge: Array = _order(x, descending).astype(narrow)
        return x[self._merge]

    def indices(self) -> Array:
        """Return the index in the whole vector that each element of the share came from."""
        start = sum(even(sum(self._lengths), self._ranks.size)[: self._ranks.rank])
        return self._ranks.all_to_all(self._into_run + start, self._sent)[self._merge]

    def undo(self, x: Array) -> Array:
        """Move a value for each element of the share to where that element came from."""
        ranks = self._ranks
        received = ranks.all_to_all(np.array(self._sent), [1] * ranks.size).tolist()
        x = ranks.all_to_all(_scattered(x, self._merge), received)
        return rebalanced(ranks, _scattered(x, self._into_run), 0, self._lengths)


def _scattered(x: Array, indices: Array) -> Array:
    y = np.empty_like(x)
    y[indices] = x
    return y


def sorted_here(x: Array, descending: bool = False, stable: bool = False) -> Array:
    """Sort along the first axis as the op does, but faster, and with fewer copies."""
    step = -1 if descending else 1
    y = x[::step].astype(accumulator(x.dtype))
    # NumPy's stable sort is many times slower, except for short integers, which it sorts by radix.
    y.sort(0, stable=y.itemsize <= 2 or (stable and y.dtype.kind == "c"))
    y = np.ascontiguousarray(y[::step], x.dtype)
    if stable and accumulator(x.dtype).kind == "f":
        # Of equal real numbers, only zeros and NaNs can be told apart.
        for is_tied in (np.logical_not, np.isnan):
            y.T[is_tied(y).T] = x.T[is_tied(x).T]
    return y


def _order(x: Array, descending: bool = False, stable: bool = True) -> Array:
    """Return the indices that would sort along the first axis."""
    order: Array = searching.argsort.kernel(x, axis=0, descending=descending, stable=stable)
    return order


def _even_counts(ranks: Ranks, run: Array, descending: bool) -> Sequence[int]:
    """Return how much of its sorted run this rank must send to each, for even shares in order.

    Regular samples of all the runs place each cut to within a window. The rank whose share starts
    at that cut then merges the runs' windows, which places it exactly.
    """
    size, lengths = ranks.size, np.array(ranks.lengths(len(run)))
    firsts = np.array([span.start for span in spans(even(int(lengths.sum()), size))])
    # This stride makes the samples and the windows about equally large.
    stride = max(1, math.isqrt(lengths.sum()) // size)
    widths = np.minimum(lengths, (size + 1) * stride)

    def sources(keys: Array, counts: Array) -> Array:
        """Merge runs of these lengths, and return which each key is from."""
        return np.repeat(np.arange(size), counts)[_order(keys, descending)]

    # Up to the nth sample there are at most `n * stride + size * (stride - 1)` keys.
    merged = sources(ranks.all_gather(run[stride - 1 :: stride]), lengths // stride)
    passed = np.maximum(0, (firsts - size * (stride - 1)) // stride)
    starts = stride * np.array([np.bincount(merged[:n], minlength=size) for n in passed])
    starts = np.minimum(starts, lengths - widths)

    width = widths[ranks.rank]
    windows = np.concatenate([run[start : start + width] for start in starts[:, ranks.rank]])
    merged = sources(ranks.all_to_all(windows, [width] * size), widths)
    own = starts[ranks.rank]
    cuts = own + np.bincount(merged[: firsts[ranks.rank] - own.sum()], minlength=size)
    counts: list[int] = np.diff(ranks.all_to_all(cuts, [1] * size), append=len(run)).tolist()
    return counts
