"""Sorts and Fourier transforms. Along the split axis, the result is split evenly along it again."""

from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import split_if_replicated
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.core.ops import fft, rules, searching
from ringleader.runtime.ops.sharded import sorting
from ringleader.runtime.ops.sharded.columns import MAX_WHOLE_BYTES
from ringleader.runtime.ops.sharded.fft import transform

_SORTS = {searching.sort: sorting.sort, searching.argsort: sorting.argsort}


@rule(*_SORTS, fft.fft, fft.ifft, fft.rfft, fft.irfft, dynamic=True)
def _by_column(call: Call, x: ShardedValue, *, axis: int, **options: Any) -> list[ShardedValue]:
    x, axis, (spec,) = split_if_replicated(x), rules.axis_of(x.ndim, axis), call.outputs
    assert x.axis is not None
    if x.axis != axis and spec.nbytes > MAX_WHOLE_BYTES and x.shape[x.axis] < len(x.parts):
        # Some devices would have no column, and others a long one.
        x = shards.redistributed(x, call.placement.even(x.shape, axis))
    if x.axis != axis:
        return shards.on_each(call.op, [x], x.axis, axis=axis, **options)
    outputs = [(spec, call.placement.even(spec.shape, axis))]
    if call.op in _SORTS:
        return shards.on_all(_SORTS[call.op], [x], outputs, axis=axis, **options)
    return shards.on_all(transform, [x], outputs, op=call.op.name, axis=axis, **options)
