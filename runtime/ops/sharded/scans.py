"""Running sums and products along the split axis."""

import numpy as np

from ringleader.core.dtypes import Array, DType, accumulator, is_inexact
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import resplit
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def scan(
    ranks: Ranks, x: Array, *, product: bool, axis: int, include_initial: bool, dtype: DType
) -> Array:
    """Accumulate along `axis`. The first rank's shard gets the initial value."""
    ufunc, initial = np.multiply if product else np.add, int(include_initial and ranks.rank == 0)
    result = np.empty(
        (*x.shape[:axis], initial + x.shape[axis], *x.shape[axis + 1 :]), accumulator(dtype)
    )
    x, y = np.moveaxis(x, axis, 0), np.moveaxis(result, axis, 0)
    y[:initial] = ufunc.identity
    # A shard's own product easily overflows or underflows where the running one does not.
    if (product and is_inexact(dtype)) or not _all_at_once(ranks, ufunc, x, y[initial:]):
        _in_turn(ranks, ufunc, x, y[initial:])
    return result.astype(dtype, copy=False)


def _all_at_once(ranks: Ranks, ufunc: np.ufunc, x: Array, y: Array) -> bool:
    """Scan each shard, and then apply the earlier shards' totals. Give up if one overflowed."""
    y[...] = x
    ufunc.accumulate(y, 0, y.dtype, y)
    # Adding 0.0 would turn -0.0 into it, and adding -0.0 changes nothing.
    identity = -np.zeros((), y.dtype) if is_inexact(y.dtype) else ufunc.identity
    total = y[-1:] if len(y) else np.full((1, *y.shape[1:]), identity, y.dtype)
    if not ranks.all_reduce(np.array(np.isfinite(total).all()), "and"):
        return False
    # Each rank takes some of the columns, since a total from every rank may be as large as `x`.
    totals = resplit(ranks, total.reshape(1, -1), 0, 1)
    earlier = np.full_like(totals, identity)
    ufunc.accumulate(totals[:-1], 0, y.dtype, earlier[1:])
    earlier = resplit(ranks, earlier, 1, 0)
    if ranks.rank:
        ufunc(earlier.reshape(total.shape), y, y)
    return True


def _in_turn(ranks: Ranks, ufunc: np.ufunc, x: Array, y: Array) -> None:
    """Have each rank go on from the last row of the one before it, which rounds as NumPy does."""
    y[...] = x
    last = y[:0]
    for rank in range(ranks.size):
        if rank == ranks.rank and len(y):
            y[0] = ufunc.accumulate(np.concatenate([last, y[:1]]), 0, y.dtype)[-1]
            last = ufunc.accumulate(y, 0, y.dtype, y)[-1:]
        last = ranks.broadcast(last, rank)
