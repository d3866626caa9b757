"""Notes in a graph which nodes came from one op on whole arrays.

A trace holds the ops on each shard, and a kernel that crosses shards has no gradient. A tape that
later watches the graph finds the note, and uses the gradient of the whole op.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.trace import Trace
from ringleader.core.dtypes import is_inexact
from ringleader.core.graphs import ops
from ringleader.core.ops import OpDef


def crossed_shards(trace: Trace, since: int) -> bool:
    """Whether a trace has gained a collective since it had so many nodes."""
    nodes = trace.builder.nodes.values()
    return any(
        n._definition.collective for n in itertools.islice(reversed(nodes), len(nodes) - since)
    )


def noted(
    trace: Trace,
    op: OpDef,
    inputs: Sequence[ShardedValue],
    attributes: Mapping[str, Any],
    outputs: Sequence[ShardedValue],
) -> Sequence[ShardedValue]:
    """Return an op's outputs as those of a `whole_op` node, if a gradient could pass through."""
    if not all(any(is_inexact(x.dtype) for x in values) for values in (inputs, outputs)):
        return outputs
    results = [part for y in outputs for part in y.parts]
    note = {
        "op": op.name,
        "attributes": tuple(attributes.items()),
        "results": len(results),
        "axes": tuple(x.axis for x in (*outputs, *inputs)),
    }
    operands = [*results, *(part for x in inputs for part in x.parts)]
    specs, devices = [y.spec for y in results], [y.device for y in results]
    parts = iter(trace.add_node(ops.whole_op, operands, note, specs, devices))
    return [y.with_leaves(parts) for y in outputs]
