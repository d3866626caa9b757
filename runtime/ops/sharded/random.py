"""A random permutation whose buckets are shared out among the ranks."""

import numpy as np

from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.ops import random
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import along, even, own_part, rebalanced, spans
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def permutation(ranks: Ranks, seed: Array, *, shape: Shape, dtype: DType, block: int = 0) -> Array:
    """Return this rank's even share of what `random.permutation` gives."""
    if not 0 < block < shape[0]:
        return own_part(ranks, random.permutation.kernel(seed, shape=shape, dtype=dtype), 0)
    buckets, own = (
        random.Buckets(seed, shape[0], block),
        spans(even(shape[0], ranks.size))[ranks.rank],
    )
    chosen = buckets.chosen(own)
    sizes, numbers = buckets.sizes(chosen), np.argsort(chosen, stable=True)
    counts = [along(sizes, 0, span).sum() for span in spans(even(buckets.count, ranks.size))]
    chosen = ranks.all_to_all(chosen[numbers], counts)
    numbers += own.start
    numbers = ranks.all_to_all(numbers, counts)
    numbers = numbers[np.argsort(chosen, stable=True)]
    buckets.shuffle(numbers, buckets.sizes(chosen))
    return rebalanced(ranks, numbers.astype(dtype, copy=False), 0)
