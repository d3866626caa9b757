"""Moves an array's elements between its shards."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.collective.operations.arguments import row_counts
from ringleader.core.dtypes import Array, Shape
from ringleader.core.errors import InvalidArgumentError, UnimplementedError
from ringleader.core.ops.rules import replaced
from ringleader.core.text import listing, mebibytes
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.spmd import spmd

# An op with no sharding rule brings its inputs and outputs to one device, up to this size each.
MAX_GATHERED_BYTES = 64 << 20


def check_gatherable(op: str, nbytes: int) -> None:
    """Refuse to bring a large array to one device unasked, which could exhaust its memory."""
    if nbytes > MAX_GATHERED_BYTES:
        raise UnimplementedError(
            f"{op} cannot work shard by shard here, and would put {mebibytes(nbytes)} on one "
            f"device, where the limit is {mebibytes(MAX_GATHERED_BYTES)}: if every device has room "
            "for its inputs, replicate them first with reshard(t, None)"
        )


def even(total: int, size: int) -> list[int]:
    """Return the lengths that `numpy.array_split` gives."""
    return row_counts((total,), size)


def spans(lengths: Sequence[int]) -> list[range]:
    """Return the indices that each shard holds."""
    return [*itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(lengths)]))]


def overlap(a: range, b: range) -> range:
    """Return the indices that are in both of two spans."""
    return range(max(a.start, b.start), min(a.stop, b.stop))


def along(x: Array, axis: int, span: range) -> Array:
    """Return a view of some indices of one axis."""
    return x[(*[slice(None)] * axis, slice(span.start, span.stop))]


def gathered(ranks: Ranks, x: Array, axis: int) -> Array:
    """Return the whole array."""
    return np.moveaxis(ranks.all_gather(np.moveaxis(x, axis, 0)), 0, axis)


def rebalanced(ranks: Ranks, x: Array, axis: int, lengths: Sequence[int] | None = None) -> Array:
    """Return this rank's shard once the shards have other lengths, by default even ones."""
    present = ranks.lengths(x.shape[axis])
    if present == (lengths := list(lengths or even(sum(present), ranks.size))):
        return x
    counts = [len(overlap(spans(present)[ranks.rank], span)) for span in spans(lengths)]
    return np.moveaxis(ranks.all_to_all(np.moveaxis(x, axis, 0), counts), 0, axis)


def resplit(
    ranks: Ranks, x: Array, source: int, target: int, lengths: Sequence[int] | None = None
) -> Array:
    """Return this rank's shard once the array is split along another axis."""
    total = sum(ranks.lengths(x.shape[source]))
    wanted = spans(lengths or even(x.shape[target], ranks.size))
    # With the old axis first, what arrives from one rank after another is the new shard.
    blocks = [np.moveaxis(along(x, target, span), source, 0) for span in wanted]
    counts, sent = [block.size for block in blocks], np.empty(x.size, x.dtype)
    for block, span in zip(blocks, spans(counts), strict=True):
        along(sent, 0, span).reshape(block.shape)[...] = block
    received = ranks.all_to_all(sent, counts)
    return np.moveaxis(received.reshape(total, *blocks[ranks.rank].shape[1:]), 0, source)


def own_part(ranks: Ranks, x: Array, axis: int, lengths: Sequence[int] | None = None) -> Array:
    """Return this rank's shard of an array that it holds whole."""
    return along(x, axis, spans(lengths or even(x.shape[axis], ranks.size))[ranks.rank]).copy()


def redistributed(
    ranks: Ranks, x: Array, source: int | None, target: int | None, lengths: Sequence[int] | None
) -> Array:
    """Change the split axis or the lengths. An axis of None means replicated."""
    if target is None:
        return x if source is None else gathered(ranks, x, source)
    if source is None:
        return own_part(ranks, x, target, lengths)
    if source == target:
        return rebalanced(ranks, x, target, lengths)
    return resplit(ranks, x, source, target, lengths)


def layout(ranks: Ranks, x: Array, axis: int | None) -> tuple[Shape, list[int]]:
    """Return the whole array's shape, and the shards' lengths, of which a replica has none."""
    if axis is None:
        return x.shape, []
    lengths = ranks.lengths(x.shape[axis])
    return replaced(x.shape, axis, sum(lengths)), lengths


@spmd
def redistribute(ranks: Ranks, x: Array, **moves: Any) -> Array:
    """See `redistributed`."""
    return redistributed(ranks, x, **moves)


@spmd
def gather(ranks: Ranks, x: Array, *, axis: int, op: str) -> Array:
    """Replicate an input of an op that has no sharding rule, if it turns out to be small."""
    check_gatherable(op, sum(ranks.lengths(x.nbytes)))
    return gathered(ranks, x, axis)


@spmd
def replicate(ranks: Ranks, *inputs: Array) -> list[Array]:
    """Give every rank the first rank's arrays."""
    return [ranks.broadcast(x, 0) for x in inputs]


@spmd
def align(
    ranks: Ranks, *inputs: Array, axes: Sequence[int], split: Sequence[bool], broadcasts: bool
) -> list[Array]:
    """Split inputs alike along `axes`, whose lengths depend on data. A length 1 may broadcast."""
    present = [
        ranks.lengths(x.shape[axis]) if is_split else even(x.shape[axis], ranks.size)
        for x, axis, is_split in zip(inputs, axes, split, strict=True)
    ]
    if len(totals := {sum(lengths) for lengths in present} - ({1} if broadcasts else set())) > 1:
        verb = "broadcast" if broadcasts else "match"
        raise InvalidArgumentError(f"lengths {listing(sorted(totals))} do not {verb}")
    wanted = next((lengths for lengths in present if sum(lengths) != 1), present[0])

    def aligned(x: Array, axis: int, is_split: bool, lengths: list[int]) -> Array:
        if sum(lengths) != sum(wanted):
            return gathered(ranks, x, axis) if is_split else x
        return (rebalanced if is_split else own_part)(ranks, x, axis, wanted)

    return [*map(aligned, inputs, axes, split, present)]
