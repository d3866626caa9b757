"""The ops that LAPACK does. A stack is split between its matrices, and a tall matrix by rows."""

import math
from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.rules import gufuncs
from ringleader.client.devices.sharded.rules.gufuncs import Axes
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import OpDef
from ringleader.core.ops import decompositions as ops
from ringleader.runtime.ops.sharded import decompositions, redistribution

_MATRIX = (None, None)
# Each op's kernel, and for a tall matrix and then a wide one, where each output has the long side.
_TSQR: dict[OpDef, tuple[OpDef, Axes, Axes]] = {
    ops.qr: (decompositions.qr, (-2, None), (None, -1)),
    ops.svd: (decompositions.svd, (-2, None, None), (None, None, -1)),
    ops.svdvals: (decompositions.svdvals, (None,), (None,)),
    ops.pinv: (decompositions.pinv, (-1,), (-2,)),
}


@rule(ops.inv, ops.det, ops.slogdet, ops.cholesky, ops.eigh, ops.eigvalsh, ops.eig, dynamic=True)
def _each_matrix(
    call: Call, x: ShardedValue, *rtol: ShardedValue, **attributes: Any
) -> list[ShardedValue] | None:
    if rtol and rtol[0].ndim > x.ndim - 2:
        return None
    return gufuncs.run(call, [x, *rtol], [_MATRIX, *[()] * len(rtol)], **attributes)


@rule(ops.solve, dynamic=True)
def _solve(call: Call, a: ShardedValue, b: ShardedValue) -> list[ShardedValue] | None:
    return gufuncs.run(call, [a, b], [_MATRIX, (None, call.outputs[0].ndim - 1)])


@rule(*_TSQR, dynamic=True)
def _rectangular(
    call: Call, x: ShardedValue, *rtol: ShardedValue, **attributes: Any
) -> list[ShardedValue] | None:
    *stack, rows, columns = (math.inf if length is None else length for length in x.shape)
    wide, size = columns > rows, len(call.placement.components)
    if max(stack, default=0) >= max(size, 2) or not _suits_tsqr(x, *sorted((rows, columns))):
        return _each_matrix(call, x, *rtol, **attributes)
    if x.axis != (axis := x.ndim - 2 + wide):
        x = shards.redistributed(x, call.placement.even(x.shape, axis))
    kernel, if_tall, if_wide = _TSQR[call.op]
    axes = if_wide if wide else (-2, -2) if attributes.get("mode") == "complete" else if_tall
    outputs = [
        (spec, x.sharding.along(axis and spec.ndim + axis))
        for spec, axis in zip(call.outputs, axes, strict=True)
    ]
    inputs = [x, *map(shards.replicated, rtol)]
    return shards.on_all(kernel, inputs, outputs, wide=wide, **attributes)


def _suits_tsqr(x: ShardedValue, short: float, long: float) -> bool:
    """Whether a matrix is far from square, and every device has room for its square factor."""
    if 0 in x.shape or short == math.inf or long < 2 * short:
        return False
    fits = short * short * x.dtype.itemsize <= redistribution.MAX_GATHERED_BYTES
    return fits or long >= short * len(x.parts)
