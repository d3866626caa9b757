"""The simple passes. Each takes a graph and the names of nodes to preserve, and returns a graph."""

from collections.abc import Set
from typing import Any

import numpy as np

from ringleader.core.dtypes import FLOAT32, DType, named
from ringleader.core.graphs import analysis, ops
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import manipulation

# A larger constant would bloat the graph that is sent to workers.
_MAX_FOLDED_BYTES = 64 << 10


def prune(graph: Graph, preserve: Set[str]) -> Graph:
    """Drop the nodes that lead to no output and no effect."""
    roots = [*preserve, *graph.inputs, *(edge.node for edge in graph.outputs)]
    roots += [node.name for node in graph.nodes if node.stateful]
    return graph.replace(nodes=analysis.ancestors(graph, roots))


def fold_constants(graph: Graph, preserve: Set[str]) -> Graph:
    """Compute now what depends on no input."""
    builder = Builder(graph)
    for node in map(builder.rewired, graph.nodes):
        sources = [builder.nodes[edge.node] for edge in node.inputs]
        if all(source.op == ops.constant.name for source in sources):
            node = _folded(node, [source.attributes["value"] for source in sources])
        builder.keep(node)
    return builder.finish(graph)


def _folded(node: Node, arrays: list[Any]) -> Node:
    op = node._definition
    if op.stateful or op.many_outputs or op.rule is ops.declared or not op.scales_down:
        return node
    small = node.outputs[0].known and node.outputs[0].nbytes <= _MAX_FOLDED_BYTES
    if op is ops.constant or not (small or op is manipulation.identity):
        return node
    try:
        with np.errstate(all="ignore"):
            value = np.asarray(op.kernel(*arrays, **node.attributes))
    except Exception:
        return node  # Leave the error to run time: the node may be in an untaken branch.
    return node.replace(op=ops.constant.name, inputs=(), attributes={"value": value})


def merge_duplicates(graph: Graph, preserve: Set[str]) -> Graph:
    """Compute each common subexpression once, and drop copies to the same device."""
    builder, seen = Builder(graph), dict[Any, Node]()
    for node in map(builder.rewired, graph.nodes):
        earlier = node.edges
        if node.op == manipulation.identity.name:
            (source,) = node.inputs
            if builder.nodes[source.node].devices[source.position] == node.devices[0]:
                earlier = [source]
        elif not (node.stateful or node._definition.rule is ops.declared):
            keys = [(name, _key_of(value)) for name, value in sorted(node.attributes.items())]
            earlier = seen.setdefault((node.op, node.inputs, node.devices, *keys), node).edges
        if earlier == node.edges or node.name in preserve:
            builder.keep(node)
        else:
            builder.forward(node.edges, earlier)
    return builder.finish(graph)


def _key_of(value: Any) -> Any:
    """Return a key for an attribute. `==` would confuse 0.0 with -0.0, and 1 with True."""
    if not isinstance(value, np.ndarray):
        return repr(value)
    content = value.tobytes() if value.nbytes <= _MAX_FOLDED_BYTES else id(value)
    return value.dtype, value.shape, content


def mixed_precision(graph: Graph, preserve: Set[str]) -> Graph:
    """Do float32 matrix products, and sums and means across devices, in bfloat16."""
    builder = Builder(graph)

    def cast(edges: Any, node: Node, dtype: DType) -> list[Edge]:
        devices = node.devices if len(node.devices) > 1 else node.devices * len(edges)
        return [
            builder.add(manipulation.astype, [edge], {"dtype": dtype}, [device], node.site).edges[0]
            for edge, device in zip(edges, devices, strict=True)
        ]

    for node in map(builder.rewired, graph.nodes):
        summing = node.op == "all_reduce" and node.attributes["options"][0] in ("sum", "mean")
        chosen = (summing or node.op == "matmul") and node.name not in preserve
        if chosen and all(builder.spec(edge).dtype == FLOAT32 for edge in node.inputs):
            inputs = cast(node.inputs, node, named("bfloat16"))
            half = builder.add(node._definition, inputs, node.attributes, node.devices, node.site)
            builder.forward(node.edges, cast(half.edges, node, FLOAT32))
        else:
            builder.keep(node)
    return builder.finish(graph)
