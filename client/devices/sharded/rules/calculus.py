"""The ops by which a gradient reads lengths that depend on data."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue
from ringleader.core.dtypes import DType, Shape
from ringleader.core.ops import calculus, find_op, rules
from ringleader.runtime.ops.sharded import calculus as kernels


@rule(find_op("count"), dynamic=True)
def _count(call: Call, x: ShardedValue, *, axes: Shape, dtype: DType) -> list[ShardedValue]:
    if x.axis not in rules.axes_of(x.ndim, axes):
        return shards.on_each(call.op, [x], None, axes=axes, dtype=dtype)
    outputs = [(call.outputs[0], REPLICATED)]
    return shards.on_all(kernels.count, [x], outputs, axes=axes, dtype=dtype)


@rule(calculus.sum_like, dynamic=True)
def _sum_like(call: Call, x: ShardedValue, like: ShardedValue) -> list[ShardedValue]:
    if like.spec.known:
        return shards.on_whole(calculus.sum_to, x, shape=like.shape)
    outputs = [(call.outputs[0], like.sharding)]
    return shards.on_all(kernels.sum_like, [x, like], outputs, source=x.axis, target=like.axis)
