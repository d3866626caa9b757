"""Finds nonzero elements, and looks keys up in a sorted table.

Either may find everything on one rank, so both work in rounds, on a chunk of each shard at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.ops import rules, searching
from ringleader.runtime.ops.sharded import columns
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import (
    along,
    even,
    layout,
    overlap,
    own_part,
    rebalanced,
    spans,
)
from ringleader.runtime.ops.sharded.spmd import spmd
from ringleader.runtime.ops.sharded.unique import distinct


@spmd
def nonzero(ranks: Ranks, x: Array, flat: Array, *, axis: int) -> list[Array]:
    """Run `nonzero` on `x`, given also in `flat` shards that follow each other in C order."""
    shape, _ = layout(ranks, x, axis)
    start, chunks = sum(ranks.lengths(flat.size)[: ranks.rank]), _chunks(ranks, flat)
    counts = ranks.all_gather(np.array([*map(np.count_nonzero, chunks)])).tolist()
    found, shares = spans(counts), spans(even(sum(counts), ranks.size))
    own = shares[ranks.rank]
    indices = np.empty(len(own), np.intp)
    for turn, chunk in enumerate(chunks):
        sources = found[turn :: len(chunks)]
        sent = [len(overlap(sources[ranks.rank], share)) for share in shares]
        received = ranks.all_to_all(np.flatnonzero(chunk) + start, sent)
        places = [overlap(source, own) for source in sources]
        for place, piece in zip(places, spans([*map(len, places)]), strict=True):
            indices[place.start - own.start :][: len(place)] = along(received, 0, piece)
        start += len(chunk)
    later = [np.divmod(indices, n, indices, np.empty_like(indices))[1] for n in shape[:0:-1]]
    return [indices, *reversed(later)]


@spmd
def searchsorted(ranks: Ranks, table: Array, keys: Array, *, side: str) -> Array:
    """Search a split vector for this rank's keys."""
    if _is_small(ranks, table):
        table = ranks.all_gather(table)
        return _chunkwise(ranks, keys, lambda k: searching.searchsorted.kernel(table, k, side=side))
    table = _comparable(rebalanced(ranks, table, 0), keys)
    start = sum(ranks.lengths(len(table))[: ranks.rank])
    return _look_up(ranks, table, keys, side, lambda _, places: places + start)


@spmd
def isin(ranks: Ranks, keys: Array, members: Array, *, split: bool, invert: bool) -> Array:
    """Find which of this rank's keys are among the members, which are `split` or replicated."""
    if split or members.nbytes > columns.MAX_WHOLE_BYTES:
        members = members if split else own_part(ranks, members.reshape(-1), 0)
        if {keys.dtype.kind, members.dtype.kind} == {"i", "u"}:
            # Their common dtype may be float64, in which unequal integers can be equal.
            limits = np.iinfo(keys.dtype)
            members = members[(limits.min <= members) & (members <= limits.max)].astype(keys.dtype)
        members = distinct(ranks, members)
        if not _is_small(ranks, members):
            table = members = _comparable(members, keys)
            return _look_up(
                ranks, table, keys, "left", lambda k, i: (table.take(i, mode="clip") == k) ^ invert
            )
        members = ranks.all_gather(members)
    return _chunkwise(ranks, keys, lambda k: searching.isin.kernel(k, members, invert=invert))


def _is_small(ranks: Ranks, table: Array) -> bool:
    total = sum(ranks.lengths(len(table)))
    return total < ranks.size or total * table.itemsize <= columns.MAX_WHOLE_BYTES


def _comparable(table: Array, keys: Array) -> Array:
    return table.astype(accumulator(rules.promote(table.dtype, keys.dtype)), copy=False)


def _look_up(
    ranks: Ranks, table: Array, keys: Array, side: Any, answer: Callable[[Array, Array], Array]
) -> Array:
    """Send each key to the rank whose share of the table it falls in, and bring back its `answer`.

    That gets keys and their places in the share. No share may be empty.
    """
    lasts, each = ranks.all_gather(table[-1:])[:-1], [1] * ranks.size

    def ask(chunk: Array) -> Array:
        # Keys in order are also found many times faster, since they stay in the cache.
        order = np.argsort(chunk := chunk.astype(table.dtype, copy=False))
        chunk = chunk[order]
        cuts = np.searchsorted(chunk, lasts, "right" if side == "left" else "left")
        # The cuts are out of order only if the table is, and then any answer will do.
        sent = np.diff(np.sort(cuts), prepend=0, append=len(chunk))
        asked = ranks.all_to_all(chunk, sent.tolist())
        answers = answer(asked, np.searchsorted(table, asked, side))
        answers = ranks.all_to_all(answers, ranks.all_to_all(sent, each).tolist())
        answers[order] = answers.copy()
        return answers

    return _chunkwise(ranks, keys, ask)


def _chunkwise(ranks: Ranks, x: Array, function: Callable[[Array], Array]) -> Array:
    return np.concatenate([*map(function, _chunks(ranks, x))]).reshape(x.shape)


def _chunks(ranks: Ranks, x: Array) -> list[Array]:
    """Cut the shards into as many chunks each, so that one rank has room for one from all."""
    nbytes = sum(ranks.lengths(x.size)) * max(x.itemsize, np.intp().itemsize)
    return np.array_split(x.reshape(-1), min(4 * ranks.size, nbytes // columns.MAX_WHOLE_BYTES + 1))
