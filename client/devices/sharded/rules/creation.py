"""Ops that make an array. Each device makes its own rows."""

from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.core.dtypes import Shape
from ringleader.core.ops import creation, random
from ringleader.runtime.ops.sharded import random as kernels
from ringleader.runtime.ops.sharded.redistribution import spans


@rule(creation.full, always=True)
def _full(call: Call, value: ShardedValue, *, shape: Shape) -> list[ShardedValue]:
    axis, lengths = call.placement.even(shape)
    shapes = [(length, *shape[1:]) for length in lengths] or [()] * len(value.parts)
    return [shards.on_each_with(call.op, [value], axis, [{"shape": own} for own in shapes])]


@rule(
    *(creation.arange, creation.linspace, creation.eye),
    *(random.uniform, random.normal, random.integers),
    dynamic=True,
    always=True,
)
def _own_rows(call: Call, *inputs: ShardedValue, **attributes: Any) -> list[ShardedValue]:
    wholes = [*map(shards.replicated, inputs)]
    axis, lengths = call.placement.even(call.outputs[0].shape)
    if axis is None:
        return shards.on_each(call.op, wholes, None, **attributes)
    parts = [
        dispatch(
            call.op,
            [x.parts[rank] for x in wholes],
            attributes | {"rows": (span.start, span.stop)},
            call.placement.components[rank],
        )[0]
        for rank, span in enumerate(spans(lengths))
    ]
    return [ShardedValue(call.placement, parts, axis)]


@rule(random.permutation, dynamic=True, always=True)
def _permutation(call: Call, seed: ShardedValue, **attributes: Any) -> list[ShardedValue]:
    outputs = [(spec, call.placement.even(spec.shape)) for spec in call.outputs]
    return shards.on_all(kernels.permutation, [shards.replicated(seed)], outputs, **attributes)
