"""The ops by which a gradient reads lengths that depend on data."""

import math

import numpy as np

from ringleader.core.dtypes import Array, DType, Shape, accumulator
from ringleader.core.ops import Spec, calculus
from ringleader.core.ops.rules import replaced
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import layout, redistributed
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def count(ranks: Ranks, x: Array, *, axes: Shape, dtype: DType) -> Array:
    """Count the elements along axes that include the split one."""
    return np.array(sum(ranks.lengths(math.prod(x.shape[axis] for axis in axes))), dtype)


@spmd
def sum_like(
    ranks: Ranks, x: Array, like: Array, *, source: int | None, target: int | None
) -> Array:
    """Undo broadcasting from the shape of `like`, and take its split."""
    (old, _), (shape, lengths) = layout(ranks, x, source), layout(ranks, like, target)
    calculus.sum_to.infer([Spec(x.dtype, old)], {"shape": shape})
    if source is None:
        total = calculus.sum_to.kernel(x, shape=shape)
    elif (axis := source - x.ndim + len(shape)) >= 0 and shape[axis] == old[source]:
        total = calculus.sum_to.kernel(x, shape=replaced(shape, axis, x.shape[source]))
        source = axis
    else:
        own = calculus.sum_to.kernel(x.astype(accumulator(x.dtype), copy=False), shape=shape)
        total, source = ranks.all_reduce(own).astype(x.dtype, copy=False), None
    return redistributed(ranks, total, source, target, lengths)
