"""Chooses how the result of an op is split."""

from collections.abc import Sequence

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.value import Placement, ShardedValue, Sharding
from ringleader.core.ops import Dims, Spec, rules

# Any device has room for all of an array of this size, however small the shards are.
SMALL_BYTES = 1 << 20
# A split is lopsided if its largest shard is more than this many times the mean.
_MAX_IMBALANCE = 1.5


def spread(placement: Placement, shape: Dims) -> Sharding:
    """Split a result that no input decides: by rows, if there is one for each device."""
    if not shape or None in shape or shape[0] >= len(placement.components):
        return placement.even(shape)
    return placement.even(shape, shape.index(max(shape)))


def split_if_replicated(x: ShardedValue) -> ShardedValue:
    """Split a replicated input, for an op whose result is too large to replicate."""
    return shards.redistributed(x, spread(x.placement, x.shape)) if x.axis is None else x


def grows(x: ShardedValue, result: Spec) -> bool:
    """Whether a result is so large that the split of `x` may be too uneven for it."""
    return result.nbytes > max(x.spec.nbytes, SMALL_BYTES)


def crowds(x: ShardedValue, shape: Dims) -> bool:
    """Whether a larger result of `shape`, if split as `x` is, would pile up on a few devices."""
    if None in (lengths := x.sharding.lengths) or not grows(x, Spec(x.dtype, shape)):
        return False
    return bool(max(lengths) * len(lengths) > _MAX_IMBALANCE * sum(lengths))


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
    if deciding and not crowds(largest := max(deciding, key=size), shape):
        sharding = largest.sharding.along(result_axis(largest))
    else:
        sharding = spread(inputs[0].placement, shape)
    axes = [own_axis(x, shape, sharding.axis) for x in inputs]
    return shards.aligned(inputs, axes, sharding), sharding.axis


def size(x: ShardedValue) -> float:
    """Return the number of elements. One that depends on data counts as the largest."""
    count: int | None = rules.product(x.shape)
    return float("inf") if count is None else count
