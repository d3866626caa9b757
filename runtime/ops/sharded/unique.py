"""Finds the distinct elements: sorts them all, and compares each with the one before it."""

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import rebalanced, spans
from ringleader.runtime.ops.sharded.sorting import Permutation, sorted_here, sorted_share
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def unique(ranks: Ranks, x: Array, *, first: bool, inverse: bool, counts: bool) -> list[Array]:
    """Run `unique`. For `first` or `inverse`, the shards must follow each other in C order."""
    if not (first or inverse or counts):
        return [distinct(ranks, x)]
    permutation, outputs = Permutation(ranks), []
    if first or inverse:
        keys = permutation.sort(x.reshape(-1), stable=first)
    else:
        keys = sorted_share(ranks, rebalanced(ranks, x.reshape(-1), 0))
    is_new = _differs_from_previous(ranks, keys)
    keys = keys[is_new]
    keys = rebalanced(ranks, keys, 0)
    if first:
        outputs.append(rebalanced(ranks, permutation.indices()[is_new], 0))
    if inverse:
        outputs.append(permutation.undo(_places(ranks, is_new)).reshape(x.shape))
    del permutation
    if counts:
        outputs.append(rebalanced(ranks, _repeats(ranks, is_new), 0))
    # Each is widened only now, and one at a time, to save room.
    return [keys, *(outputs.pop(0).astype(np.intp) for _ in range(len(outputs)))]


def distinct(ranks: Ranks, x: Array) -> Array:
    """Return an even share of the distinct elements. Repeats within a shard do not travel."""
    keys = sorted_share(ranks, _distinct_here(x))
    keys = keys[_differs_from_previous(ranks, keys)]
    return rebalanced(ranks, keys, 0)


def _distinct_here(x: Array) -> Array:
    keys = sorted_here(x.reshape(-1))
    return keys[_differs(keys)]


def _differs(keys: Array) -> Array:
    differs = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], differs[1:])
    return differs


def _differs_from_previous(ranks: Ranks, keys: Array) -> Array:
    """Compare each key with the one before it. Only the last ranks' shares may be empty."""
    lasts, differs = ranks.all_gather(keys[-1:]), _differs(keys)
    if ranks.rank and len(keys):
        differs[0] = keys[0] != lasts[ranks.rank - 1]
    return differs


def _places(ranks: Ranks, is_new: Array) -> Array:
    """Return which of the distinct elements each key is."""
    found = spans(ranks.lengths(int(np.count_nonzero(is_new))))
    places = np.cumsum(is_new, dtype=np.min_scalar_type(found[-1].stop))
    places += found[ranks.rank].start
    places -= 1
    return places


def _repeats(ranks: Ranks, is_new: Array) -> Array:
    """Return the distance from each new key to the next, which may be on a later rank."""
    held = spans(ranks.lengths(len(is_new)))
    own, total = held[ranks.rank], held[-1].stop
    starts = np.flatnonzero(is_new).astype(np.min_scalar_type(total))
    starts += own.start
    end = min((n for n in ranks.all_gather(starts[:1]).tolist() if n >= own.stop), default=total)
    return np.diff(starts, append=starts.dtype.type(end))
