"""Ops that broadcast their inputs, and treat each element or each matrix of a stack alone."""

from collections.abc import Sequence
from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import Placement, ShardedValue, Sharding
from ringleader.core.ops import Dims, OpDef, elementwise, manipulation, rules, searching

_ELEMENTWISE = [op for op in vars(elementwise).values() if isinstance(op, OpDef)]
_FEW_ELEMENTS = 1 << 16


def spread(placement: Placement, shape: Dims) -> Sharding:
    """Split a result that no input decides: by rows, if there is one for each device."""
    if not shape or None in shape or shape[0] >= len(placement.components):
        return placement.even(shape)
    return placement.even(shape, shape.index(max(shape)))


def split(x: ShardedValue) -> ShardedValue:
    """Split an input that is replicated, for an op whose result is too large to be."""
    return shards.redistributed(x, spread(x.placement, x.shape)) if x.axis is None else x


def own_axis(x: ShardedValue, shape: Dims, axis: int | None) -> int | None:
    """Return the axis of `x` that runs along one of `shape`, unless it is broadcast."""
    if axis is None or (own := axis - len(shape) + x.ndim) < 0:
        return None
    return None if x.shape[own] == 1 != shape[axis] else own


def broadcast_together(
    inputs: Sequence[ShardedValue], shape: Dims
) -> tuple[list[ShardedValue], int | None]:
    """Split inputs that broadcast to `shape` as the largest is, and return them and the axis."""

    def result_axis(x: ShardedValue) -> int | None:
        return None if x.axis is None else x.axis + len(shape) - x.ndim

    deciding = [x for x in inputs if own_axis(x, shape, result_axis(x)) is not None]
    if deciding and not _crowds(largest := max(deciding, key=_size), shape):
        sharding = largest.sharding.along(result_axis(largest))
    else:
        sharding = spread(inputs[0].placement, shape)
    axes = [own_axis(x, shape, sharding.axis) for x in inputs]
    return shards.aligned(inputs, axes, sharding), sharding.axis


def _crowds(x: ShardedValue, shape: Dims) -> bool:
    """Whether following a smaller input's uneven split would put much of a result on one device."""
    if x.shape == shape or None in shape or None in (lengths := x.sharding.lengths):
        return False
    large = rules.product(shape) > max(_size(x), _FEW_ELEMENTS)
    return bool(large and max(lengths) * len(lengths) > 2 * sum(lengths))


def _size(x: ShardedValue) -> float:
    size: int | None = rules.product(x.shape)
    return float("inf") if size is None else size


@rule(
    *_ELEMENTWISE,
    manipulation.identity,
    manipulation.stop_gradient,
    manipulation.astype,
    searching.unless_all_nan,
    dynamic=True,
)
def _elementwise(call: Call, *inputs: ShardedValue, **attributes: Any) -> list[ShardedValue]:
    if len(inputs) == 1:
        return shards.on_each(call.op, inputs, inputs[0].axis, **attributes)
    return shards.on_each(call.op, *broadcast_together(inputs, call.outputs[0].shape))


@rule(manipulation.replace, dynamic=True)
def _replace(call: Call, old: ShardedValue, new: ShardedValue) -> list[ShardedValue]:
    return [shards.split_as(new, old)]
