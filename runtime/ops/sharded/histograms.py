"""Adds up the bins that each rank has counted its own shard into."""

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def add_bins(ranks: Ranks, counts: Array) -> Array:
    """Return the sum of every rank's counts. Those of `bincount` differ in length."""
    return ranks.all_reduce(np.pad(counts, (0, max(ranks.lengths(len(counts))) - len(counts))))
