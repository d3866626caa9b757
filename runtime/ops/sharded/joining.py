"""Joins and cuts arrays along an axis that may be the split one."""

from collections.abc import Sequence

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.ops import Spec, manipulation
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import (
    along,
    even,
    layout,
    overlap,
    rebalanced,
    redistributed,
    spans,
)
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def concat(ranks: Ranks, *parts: Array, sources: Sequence[int | None], axis: int) -> Array:
    """Join arrays that are split along `sources`. The result is split evenly along `axis`."""
    pairs = list(zip(parts, sources, strict=True))
    specs = [Spec(x.dtype, layout(ranks, x, source)[0]) for x, source in pairs]
    (whole,) = manipulation.concat.infer(specs, {"axis": axis})
    shards, pieces = spans(even(whole.shape[axis], ranks.size)), []
    for (x, source), span in zip(pairs, spans([s.shape[axis] for s in specs]), strict=True):
        lengths = [len(overlap(span, shard)) for shard in shards]
        pieces.append(redistributed(ranks, x, source, axis, lengths))
    return manipulation.concat.kernel(*pieces, axis=axis)  # type: ignore[no-any-return]


@spmd
def split_like(
    ranks: Ranks,
    x: Array,
    *likes: Array,
    source: int | None,
    targets: Sequence[int | None],
    axis: int,
) -> list[Array]:
    """Cut `x` along `axis` into pieces that have the shapes and the splits of `likes`."""
    layouts = [layout(ranks, like, target) for like, target in zip(likes, targets, strict=True)]
    start = sum(ranks.lengths(x.shape[axis])[: ranks.rank]) if source == axis else 0
    pieces = _cut(x, axis, start, [shape[axis] for shape, _ in layouts])
    return [
        redistributed(ranks, piece.copy(), source, target, lengths)
        for piece, target, (_, lengths) in zip(pieces, targets, layouts, strict=True)
    ]


@spmd
def roll(ranks: Ranks, x: Array, *, shift: int, axis: int) -> Array:
    """Roll along the split axis. The shards keep their lengths."""
    lengths = ranks.lengths(x.shape[axis])
    shards, total = spans(lengths), sum(lengths)
    shift %= total or 1
    front, back = _cut(x, axis, shards[ranks.rank].start, [total - shift, shift])
    pieces = [
        rebalanced(ranks, piece, axis, [len(overlap(span, shard)) for shard in shards])
        for piece, span in [(back, range(shift)), (front, range(shift, total))]
    ]
    return np.concatenate(pieces, axis)


def _cut(x: Array, axis: int, start: int, lengths: Sequence[int]) -> list[Array]:
    """Return what a shard that begins at `start` has of each piece of the whole."""
    return [
        along(x, axis, range(max(0, span.start - start), max(0, span.stop - start)))
        for span in spans(lengths)
    ]
