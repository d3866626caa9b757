"""Ops that count into bins. The edges and the counts are replicated."""

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import broadcast_together
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue
from ringleader.core.ops import histograms as ops
from ringleader.runtime.ops.sharded import histograms


@rule(ops.bincount, dynamic=True)
def _bincount(call: Call, *inputs: ShardedValue, minlength: int) -> list[ShardedValue]:
    counts = shards.on_each(
        call.op, *broadcast_together(inputs, inputs[0].shape), minlength=minlength
    )
    return shards.on_all(histograms.add_bins, counts, [(call.outputs[0], REPLICATED)])


@rule(ops.histogram, dynamic=True)
def _histogram(call: Call, x: ShardedValue, edges: ShardedValue) -> list[ShardedValue]:
    counts = shards.on_each(call.op, [x, shards.replicated(edges)], None if x.axis is None else 0)
    if x.axis is None:
        return counts
    return shards.on_all(histograms.add_bins, counts, [(call.outputs[0], REPLICATED)])


@rule(ops.bin_edges, dynamic=True)
def _bin_edges(call: Call, x: ShardedValue, *, bins: int | None) -> list[ShardedValue]:
    return shards.on_each(call.op, [shards.replicated(x)], None, bins=bins)
