"""Reductions over axes that include the split one: each rank reduces its shard, and then all do.

Each keeps the reduced axes until the end, and the half types stay in float32 until then.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.dtypes import Array, DType, Shape, accumulator, is_inexact
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import (
    OpDef,
    Spec,
    elementwise,
    find_op,
    linalg,
    manipulation,
    rules,
    statistics,
)
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import resplit
from ringleader.runtime.ops.sharded.spmd import spmd, spmd_on_gpu
from ringleader.runtime.placement import evaluate_beside

_NOWHERE = np.iinfo(np.intp).max
_BLOCK_SIZE = 1 << 15


@spmd_on_gpu
def reduce(
    ranks: Ranks, x: Array, *, op: str, axes: Shape, keepdims: bool, dtype: DType, **options: Any
) -> Array:
    """Run the reduction called `op`, whose result has `dtype`."""
    result = _REDUCTIONS[op](ranks, x, axes, accumulator(dtype), **options)
    return (result if keepdims else result.squeeze(axes)).astype(dtype, copy=False)


@spmd
def position(
    ranks: Ranks, x: Array, *, op: str, split: int, axis: int | None, keepdims: bool
) -> Array:
    """Find where the "max" or the "min" is first, along the split axis or in the flat array."""
    x, lengths = _widened(x), ranks.lengths(x.shape[split])
    axes = tuple(range(x.ndim)) if axis is None else (axis,)
    best = _extreme(ranks, x, axes, op)
    found = np.full(best.shape, _NOWHERE)
    if x.size:
        first = (np.argmax if op == "max" else np.argmin)(x, axis, keepdims=True)
        offset = sum(lengths[: ranks.rank])
        if axis is None:
            index = np.array(np.unravel_index(first.item(), x.shape))
            own = x[tuple(index)]
            index[split] += offset
            first = np.ravel_multi_index(
                tuple(index), (*x.shape[:split], sum(lengths), *x.shape[split + 1 :])
            )
        else:
            own, first = np.take_along_axis(x, first, axis), first + offset
        # A NaN anywhere is the extreme.
        found = np.where((own == best) | (own != own), first, found)
    found = ranks.all_reduce(found, "min")
    return found if keepdims else found.squeeze(axes)


def _widened(x: Array) -> Array:
    return evaluate_beside(manipulation.astype, x, dtype=accumulator(x.dtype))  # type: ignore[no-any-return]


def _own(op: OpDef, x: Array, axes: Shape, **options: Any) -> Array:
    """Reduce this rank's shard where it is, and return the result on the host."""
    return cuda.to_host(evaluate_beside(op, x, axis=axes, keepdims=True, **options))


def _count(ranks: Ranks, x: Array, axes: Shape) -> int:
    return sum(ranks.lengths(math.prod(x.shape[axis] for axis in axes)))


def _sum(ranks: Ranks, x: Array, axes: Shape, dtype: DType) -> Array:
    own = _own(statistics.sum, x, axes, dtype=dtype)
    return ranks.all_reduce(own, "or" if dtype.kind == "b" else "sum")


def _prod(ranks: Ranks, x: Array, axes: Shape, dtype: DType) -> Array:
    own = _own(statistics.prod, x, axes, dtype=dtype)
    return ranks.all_reduce(own, "and" if dtype.kind == "b" else "prod")


def _mean(ranks: Ranks, x: Array, axes: Shape, dtype: DType) -> Array:
    return _sum(ranks, x, axes, dtype) / _count(ranks, x, axes)


def _var(ranks: Ranks, x: Array, axes: Shape, dtype: DType, correction: float) -> Array:
    count, wide = _count(ranks, x, axes), accumulator(x.dtype) if is_inexact(x.dtype) else dtype
    mean = _sum(ranks, x, axes, wide) / count
    squares = _squared_deviations(x, mean, axes, np.result_type(dtype, float))
    return ranks.all_reduce(squares) / (count - correction if count > correction else np.nan)


def _squared_deviations(x: Array, mean: Array, axes: Shape, dtype: DType) -> Array:
    if cuda.is_cupy(x):
        sizes = evaluate_beside(elementwise.abs, evaluate_beside(elementwise.subtract, x, mean))
        return _own(statistics.sum, evaluate_beside(elementwise.square, sizes), axes, dtype=dtype)
    squares, longest = np.zeros(mean.shape, dtype), max(axes, key=x.shape.__getitem__)
    # Block by block, the deviations stay in the cache and take no memory.
    for block in np.array_split(x, min(x.size // _BLOCK_SIZE, x.shape[longest]) or 1, longest):
        deviations = np.abs(block - mean) if x.dtype.kind == "c" else block - mean
        squares += np.add.reduce(np.square(deviations, out=deviations), axes, keepdims=True)
    return squares


def _extreme(ranks: Ranks, x: Array, axes: Shape, op: str) -> Array:
    if not _count(ranks, x, axes):
        raise InvalidArgumentError("there are no elements to choose from")
    if cuda.is_cupy(x):
        x = _own(find_op(op), x, axes) if x.size else cuda.to_host(x)
    if x.dtype.kind == "c":
        # An all-reduce does not order complex numbers, so each rank compares some of the results.
        best, shape = getattr(np, op), rules.reduced(Spec(x.dtype, x.shape), axes, keepdims=True)
        own = best(x, axes).reshape(1, -1) if x.size else np.empty((0, math.prod(shape)), x.dtype)
        offers = resplit(ranks, own, 0, 1)
        return ranks.all_gather(best(offers, 0) if offers.size else offers.ravel()).reshape(shape)
    # An empty shard offers the value that any other beats.
    least, greatest = _limits(x.dtype)
    ufunc, initial = (np.maximum, least) if op == "max" else (np.minimum, greatest)
    return ranks.all_reduce(ufunc.reduce(x, axes, keepdims=True, initial=initial), op)


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _vector_norm(ranks: Ranks, x: Array, axes: Shape, dtype: DType, ord: float) -> Array:
    if ord == 0 or math.isinf(ord):
        own = _own(linalg.vector_norm, _widened(x), axes, ord=ord)
        return ranks.all_reduce(own, "sum" if ord == 0 else "max" if ord > 0 else "min")
    if cuda.is_cupy(x):
        powers = _own(linalg.vector_norm, _widened(x), axes, ord=ord) ** ord
        return _sum(ranks, powers, axes, dtype) ** (1 / ord)
    sizes = np.abs(_widened(x) if is_inexact(x.dtype) else x * 1.0)
    sizes **= ord
    return _sum(ranks, sizes, axes, dtype) ** (1 / ord)


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": _sum,
    "prod": _prod,
    "mean": _mean,
    "var": _var,
    "std": lambda *arguments, **options: np.sqrt(_var(*arguments, **options)),
    "max": lambda ranks, x, axes, dtype: _extreme(ranks, _widened(x), axes, "max"),
    "min": lambda ranks, x, axes, dtype: _extreme(ranks, _widened(x), axes, "min"),
    "any": lambda ranks, x, axes, dtype: _sum(ranks, _own(statistics.any, x, axes), axes, dtype),
    "all": lambda ranks, x, axes, dtype: _prod(ranks, _own(statistics.all, x, axes), axes, dtype),
    "count_nonzero": lambda ranks, x, axes, dtype: _sum(
        ranks, _own(statistics.count_nonzero, x, axes), axes, dtype
    ),
    "linalg.vector_norm": _vector_norm,
}
