"""Applies a function of a whole vector, such as a sort, to each column along the split axis."""

import math
from collections.abc import Callable

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import resplit

# One rank may hold a vector of up to this size whole. Sharing out its work would take longer.
MAX_WHOLE_BYTES = 1 << 18
# With this many whole columns for each rank, the shares are near enough to even, and NumPy's
# working memory for one column is small beside a shard.
_COLUMNS_PER_RANK = 8


def by_column(
    ranks: Ranks,
    x: Array,
    axis: int,
    on_whole_columns: Callable[[Array], Array],
    on_split_column: Callable[[Array], Array],
    result_length: int = 0,
) -> Array:
    """Return this rank's even shard of the result, which is split along the same axis.

    If the columns are many or small, each rank gets a matrix of whole ones. Otherwise all the ranks
    work on one after another. `result_length` matters if a column grows.
    """
    x = np.moveaxis(x, axis, 0)
    columns = x.reshape(len(x), count := math.prod(x.shape[1:]))
    nbytes = max(sum(ranks.lengths(len(x))), result_length) * x.itemsize
    if not count or count >= _COLUMNS_PER_RANK * ranks.size or nbytes <= MAX_WHOLE_BYTES:
        y = resplit(ranks, on_whole_columns(resplit(ranks, columns, 0, 1)), 1, 0)
    elif count == 1:
        y = on_split_column(columns[:, 0])
    else:
        y = np.stack([*map(on_split_column, columns.T)], 1)
    return np.moveaxis(y.reshape(len(y), *x.shape[1:]), 0, axis)
