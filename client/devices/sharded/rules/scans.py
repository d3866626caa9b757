"""Running sums and products. The result is split as the input is."""

from typing import Any

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.shardings import split_if_replicated
from ringleader.client.devices.sharded.table import Call, rule
from ringleader.client.devices.sharded.value import ShardedValue, Sharding
from ringleader.core.ops import rules, statistics
from ringleader.runtime.ops.sharded import scans


@rule(statistics.cumulative_sum, statistics.cumulative_prod, dynamic=True)
def _scan(
    call: Call, x: ShardedValue, *, axis: int, include_initial: bool, dtype: Any
) -> list[ShardedValue]:
    x, axis, (spec,) = split_if_replicated(x), rules.axis_of(x.ndim, axis), call.outputs
    options = {"axis": axis, "include_initial": include_initial}
    if x.axis != axis:
        return shards.on_each(call.op, [x], x.axis, dtype=dtype, **options)
    first, *others = x.sharding.lengths
    sharding = Sharding(axis, (rules.total([first, int(include_initial)]), *others))
    product = call.op is statistics.cumulative_prod
    return shards.on_all(
        scans.scan, [x], [(spec, sharding)], product=product, dtype=spec.dtype, **options
    )
