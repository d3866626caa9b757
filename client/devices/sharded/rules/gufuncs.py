"""Chooses the split for a generalized ufunc: an op on broadcast stacks of vectors or matrices.

The work is split along one axis, of the result or of a sum. The inputs that have this axis are
split along it too, and every device needs all of the others. Of the choices that fit in memory,
the one that moves the fewest bytes is taken.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ringleader.client.devices.sharded import shardings, shards
from ringleader.client.devices.sharded.table import Call
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue, Sharding
from ringleader.core.ops import Spec
from ringleader.runtime.ops.sharded import products, redistribution

# For each axis of an input: the result's axis that it runs along, SUMMED, or None if it must not
# be split.
Axes: TypeAlias = tuple[int | None, ...]
SUMMED = -1

# In a trace, a length that depends on data is taken to be long.
_UNKNOWN_LENGTH = 1 << 20


class _Operand(NamedTuple):
    spec: Spec
    sharding: Sharding
    axes: Axes

    def own(self, axis: int | None) -> int | None:
        """Return the input's axis that runs along one of the result's, or along the sum."""
        return self.axes.index(axis) if axis in self.axes else None


class _Plan(NamedTuple):
    # The most bytes of any new array on one device, and the bytes that travel or are made.
    peak: float
    cost: float
    sharding: Sharding
    # If an input is too large to replicate: which, and the result's axis along which to cut it.
    slabs: tuple[int, int] | None


def run(
    call: Call,
    inputs: Sequence[ShardedValue],
    core_axes: Sequence[Axes],
    /,
    **attributes: Any,
) -> list[ShardedValue] | None:
    """Run an op, given the last axes of each input. Those before are its stack."""
    stack = max(x.ndim - len(core) for x, core in zip(inputs, core_axes, strict=True))
    operands, spec = [], call.outputs[0]
    for x, core in zip(inputs, core_axes, strict=True):
        pairs = zip(range(stack + len(core) - x.ndim, stack), x.shape, strict=False)
        axes = [None if length == 1 != spec.shape[axis] else axis for axis, length in pairs]
        operands.append(_Operand(x.spec, x.sharding, (*axes, *core)))
    plan = _best_plan(len(call.placement.components), tuple(operands), tuple(call.outputs))
    if plan is None:
        return None
    sharding = plan.sharding
    split = [x.own(sharding.axis) for x in operands]
    if plan.slabs:
        passed, axis = plan.slabs
        moved = [*inputs]
        (moved[1 - passed],) = shards.aligned([inputs[1 - passed]], [split[1 - passed]], sharding)
        return shards.on_all(
            products.slab_by_slab,
            moved,
            [(spec, moved[1 - passed].sharding.along(sharding.axis))],
            op=call.op.name,
            passed=passed,
            split=inputs[passed].axis,
            axes=tuple(x.own(axis) for x in operands),
            result_axis=axis,
        )
    moved = shards.aligned(inputs, split, sharding, broadcasts=sharding.axis != SUMMED)
    if sharding.axis == SUMMED:
        return shards.on_all(
            products.partial_products, moved, [(spec, REPLICATED)], op=call.op.name
        )
    return shards.on_each(call.op, moved, sharding.axis, **attributes)


@functools.lru_cache(maxsize=1024)
def _best_plan(size: int, inputs: tuple[_Operand, ...], outputs: tuple[Spec, ...]) -> _Plan | None:
    largest = max(map(_nbytes, (*outputs, *(x.spec for x in inputs))))
    # An array may be replicated if it is small, or no larger than a shard of the largest.
    room = max(shardings.SMALL_BYTES, largest / size)
    # A tie goes to the first, and so to a split that an input has already.
    present = [x.sharding.along(x.axes[i]) for x in inputs if (i := x.sharding.axis) is not None]
    even = [
        Sharding(axis, (None,) * size if n is None else tuple(redistribution.even(n, size)))
        for x in inputs
        for axis, n in zip(x.axes, x.spec.shape, strict=True)
        if n != 1
    ]
    plans = [_plan(s, inputs, outputs, room) for s in (*present, *even) if s.axis is not None]
    return min(filter(None, plans), key=lambda p: (max(p.peak, 2 * room), p.cost), default=None)


def _plan(
    sharding: Sharding, inputs: Sequence[_Operand], outputs: Sequence[Spec], room: float
) -> _Plan | None:
    lengths, made, slabs = sharding.lengths, sum(map(_nbytes, outputs)), None
    share = 1 / len(lengths) if None in lengths else max(lengths) / max(sum(lengths), 1)
    others = len(lengths) - 1
    peak, cost = (2 * made, 2 * made * others) if sharding.axis == SUMMED else (made * share,) * 2
    for index, x in enumerate(inputs):
        nbytes, own = _nbytes(x.spec), x.own(sharding.axis)
        if x.sharding in (REPLICATED, sharding.along(own)):
            continue
        if own is not None:
            peak, cost = max(peak, nbytes * share), cost + nbytes
            continue
        cost += nbytes * others
        pairs = zip(_lengths(x.spec), x.axes, strict=True)
        kept = [(length, axis) for length, axis in pairs if axis is not None and axis != SUMMED]
        if nbytes > room and kept:
            length, axis = max(kept)
            nbytes, slabs = nbytes // length, (index, axis)
        if nbytes > max(room, redistribution.MAX_GATHERED_BYTES):
            return None
        peak = max(peak, 2 * nbytes)
    return _Plan(peak, cost, sharding, slabs)


def _lengths(spec: Spec) -> list[int]:
    return [_UNKNOWN_LENGTH if length is None else length for length in spec.shape]


def _nbytes(spec: Spec) -> int:
    return math.prod(_lengths(spec)) * spec.dtype.itemsize
