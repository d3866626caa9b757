"""Products that a rank cannot finish from its own shards."""

from collections.abc import Iterator

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.ops import Spec, manipulation, rules
from ringleader.core.ops.table import find_op
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import along, even, gathered, spans
from ringleader.runtime.ops.sharded.spmd import spmd, spmd_on_gpu
from ringleader.runtime.placement import evaluate_beside


def slabs(ranks: Ranks, x: Array, split: int, axis: int) -> Iterator[tuple[range, Array]]:
    """Yield the whole array in slabs along `axis`, each about half the size of an even shard."""
    lengths = ranks.lengths(x.shape[axis])
    total, start = (sum(lengths), sum(lengths[: ranks.rank])) if axis == split else (lengths[0], 0)
    for span in filter(None, spans(even(total, 2 * ranks.size))):
        own = range(max(span.start - start, 0), max(span.stop - start, 0))
        yield span, gathered(ranks, along(x, axis, own), split)


@spmd_on_gpu
def partial_products(ranks: Ranks, a: Array, b: Array, *, op: str) -> Array:
    """Multiply operands that are split along the summed axis. A half type is rounded once."""
    wide = accumulator(dtype := rules.promote(a.dtype, b.dtype))
    operands = [evaluate_beside(manipulation.astype, x, dtype=wide) for x in (a, b)]
    own = evaluate_beside(find_op(op), *operands)
    return ranks.all_reduce(own, "or" if dtype.kind == "b" else "sum").astype(dtype, copy=False)


@spmd
def slab_by_slab(
    ranks: Ranks,
    *inputs: Array,
    op: str,
    passed: int,
    split: int,
    axes: tuple[int | None, ...],
    result_axis: int,
) -> Array:
    """Run an op that needs all of the input `passed`, which is too large to replicate.

    The slabs are cut along the result's `result_axis`, which is each input's one of `axes`.
    """
    x, definition, axis = inputs[passed], find_op(op), axes[passed]
    assert axis is not None
    specs = [Spec(each.dtype, each.shape) for each in inputs]
    specs[passed] = Spec(
        x.dtype, rules.replaced(x.shape, split, sum(ranks.lengths(x.shape[split])))
    )
    (spec,) = definition.infer(specs, {})
    result = np.empty(spec.shape, spec.dtype)
    for span, slab in slabs(ranks, x, split, axis):
        if specs[passed].shape[axis] == 1:  # It broadcasts, which a trace could not foresee.
            span = range(spec.shape[result_axis])
        operands = [
            each if own is None or each.shape[own] == 1 else along(each, own, span)
            for each, own in zip(inputs, axes, strict=True)
        ]
        operands[passed] = slab
        along(result, result_axis, span)[...] = definition.kernel(*operands)
    return result
