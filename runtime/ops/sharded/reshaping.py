"""Reshapes whose shards differ before and after.

With the axes before the split one merged, and likewise the rest, an array is a matrix of which each
rank has some columns. The elements go from those to a span of the flat array, and from there to the
columns of the new matrix. A matrix with one row is flat already, which saves an exchange.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ringleader.core.dtypes import Array, Shape
from ringleader.core.ops import Spec, manipulation
from ringleader.core.ops.rules import replaced
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import along, even, layout, rebalanced, spans
from ringleader.runtime.ops.sharded.spmd import spmd

_MAX_ROUNDS, _ROUND_SIZE = 16, 1 << 16


def kept_lengths(
    old: Shape, source: int, lengths: Sequence[int], new: Shape, target: int
) -> tuple[int, ...] | None:
    """Return the lengths along `target` with which no element would move, if there are any."""
    before, after = math.prod(old[source + 1 :]), math.prod(new[target + 1 :])
    if math.prod(old[:source]) != math.prod(new[:target]) or not after:
        return None
    kept = tuple(length * before // after for length in lengths)
    return kept if sum(kept) == new[target] and 0 not in new else None


@spmd
def reshape(
    ranks: Ranks, x: Array, *, source: int, shape: Shape, target: int, lengths: Sequence[int] | None
) -> Array:
    """Reshape. Without `lengths`, the elements stay where they are if they can."""
    old, present = layout(ranks, x, source)
    (new,) = manipulation.reshape.infer([Spec(x.dtype, old)], {"shape": shape})
    lengths = lengths or kept_lengths(old, source, present, new.shape, target)
    lengths = lengths or even(new.shape[target], ranks.size)
    return _reshaped(ranks, x, _Matrix(old, source, present), _Matrix(new.shape, target, lengths))


@spmd
def reshape_like(ranks: Ranks, x: Array, like: Array, *, source: int, target: int) -> Array:
    """Give `x` the shape and the split of `like`."""
    (old, present), (new, lengths) = layout(ranks, x, source), layout(ranks, like, target)
    manipulation.reshape.infer([Spec(x.dtype, old)], {"shape": new})
    return _reshaped(ranks, x, _Matrix(old, source, present), _Matrix(new, target, lengths))


class _Matrix:
    """A split array as a matrix. Each rank has a span of the `columns`."""

    def __init__(self, shape: Shape, axis: int, lengths: Sequence[int]) -> None:
        self.height, self.width = math.prod(shape[:axis]), math.prod(shape[axis:])
        self.columns = spans([length * math.prod(shape[axis + 1 :]) for length in lengths])
        self.shapes = [replaced(shape, axis, length) for length in lengths]

    def count(self, rank: int, span: range) -> int:
        """Return how many of a rank's elements are in a span of the flat array."""
        columns = self.columns[rank]

        def before(end: int) -> int:
            rows, rest = divmod(end, self.width)
            return rows * len(columns) + len(columns[: max(0, rest - columns.start)])

        return before(span.stop) - before(span.start)

    def blocks(self, flat: Array, span: range, packed: Array) -> Iterator[tuple[Array, Array]]:
        """Pair views of a span of the flat array with views of the same, grouped by rank."""
        skipped = span.start % self.width
        cut = min(-skipped % self.width, len(span))
        head, body, tail = np.split(flat, [cut, len(span) - (len(span) - cut) % self.width])
        views = [
            (
                head[max(0, columns.start - skipped) : max(0, columns.stop - skipped)],
                along(body.reshape(-1, self.width), 1, columns),
                along(tail, 0, columns),
            )
            for columns in self.columns
        ]
        blocks = [*itertools.chain(*views)]
        for block, place in zip(blocks, spans([block.size for block in blocks]), strict=True):
            yield block, along(packed, 0, place).reshape(block.shape)


def _reshaped(ranks: Ranks, x: Array, old: _Matrix, new: _Matrix) -> Array:
    shape, everyone = new.shapes[ranks.rank], range(ranks.size)
    if not (size := old.height * old.width):
        return np.empty(shape, x.dtype)
    if old.height == new.height:
        widths = [*map(len, new.columns)]
        return rebalanced(ranks, x.reshape(old.height, -1), 1, widths).reshape(shape)
    flat = [matrix.columns for matrix in (old, new) if matrix.height == 1]
    flat_spans = flat[0] if flat else spans(even(size, ranks.size))
    own = flat_spans[ranks.rank]
    x = _flattened(ranks, x, old, flat_spans) if old.height > 1 else x.reshape(-1)
    if new.height > 1:
        packed = np.empty_like(x)
        for block, sent in new.blocks(x, own, packed):
            sent[...] = block
        x = ranks.all_to_all(packed, [new.count(rank, own) for rank in everyone])
    return x.reshape(shape)


def _flattened(ranks: Ranks, x: Array, old: _Matrix, wanted: Sequence[range]) -> Array:
    """Return this rank's span of the flat array. It comes in rounds, to keep the buffers small."""
    rounds = min(_MAX_ROUNDS, 1 + max(map(len, wanted)) // _ROUND_SIZE)
    flat = x.reshape(-1) if x.flags.c_contiguous else x.flat
    result = np.empty(len(wanted[ranks.rank]), x.dtype)
    for cuts in zip(*(spans(even(len(span), rounds)) for span in wanted), strict=True):
        pieces = [span[cut.start : cut.stop] for span, cut in zip(wanted, cuts, strict=True)]
        ends = [[old.count(ranks.rank, range(i)) for i in (p.start, p.stop)] for p in pieces]
        sent = [flat[start:stop] for start, stop in ends]
        packed = ranks.all_to_all(np.concatenate(sent), [*map(len, sent)])
        own = along(result, 0, cuts[ranks.rank])
        for block, received in old.blocks(own, pieces[ranks.rank], packed):
            block[...] = received
    return result
