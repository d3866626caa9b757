"""Splits a graph where it passes between this process and the workers, which cannot dial it.

Most functions are one stage. A collective, a branch or a loop that is on both sides runs wholly on
the workers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ringleader.client.functions.partition import devices_used
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.graphs import analysis, ops, passes
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph, with_graphs
from ringleader.core.graphs.nodes import Edge, Node


class Stage(NamedTuple):
    """A graph that is wholly local or wholly remote, and the edges into and out of it."""

    graph: Graph
    is_local: bool
    sources: list[Edge]
    results: list[Edge]


def relocated(node: Node, new_device: Callable[[Any], Any]) -> Node:
    """Return a node, and those inside it, on other devices."""
    moved = node.replace(devices=tuple(map(new_device, node.devices)))
    return with_graphs(moved, lambda g: g.replace(nodes=[relocated(n, new_device) for n in g]))


def without_gradients(graph: Graph) -> Graph:
    """Drop the nodes that only a tape needs."""
    builder = Builder(graph)
    for node in graph.nodes:
        if node.op in ops.FOR_TAPES:
            builder.forward(node.edges, builder.edges(node.inputs[: len(node.outputs)]))
        else:
            builder.keep(with_graphs(node, without_gradients))
    stripped = builder.finish(graph)
    return passes.prune(stripped, set()) if len(stripped.nodes) < len(graph.nodes) else stripped


def split(graph: Graph) -> list[Stage]:
    """Return the stages in order. Each node is as early as its inputs and effects allow."""
    graph = graph.replace(nodes=map(_on_one_side, graph.nodes))
    ends = {edge.node for edge in graph.outputs}
    levels: dict[str, int] = {}
    last_effect = 0
    for node in graph.nodes:
        if node.op == ops.input.name or (node.op == ops.constant.name and node.name not in ends):
            continue
        level = max([last_effect * node.stateful, *(levels.get(e.node, 0) for e in node.inputs)])
        # Local stages have even numbers.
        levels[node.name] = level = level + (level % 2 == node.devices[0].is_local)
        last_effect = level if node.stateful else last_effect

    members: dict[int, list[Node]] = {level: [] for level in sorted(set(levels.values()))}
    leaving = set(graph.outputs)
    for name, level in levels.items():
        members[level].append(node := graph[name])
        leaving.update(edge for edge in node.inputs if levels.get(edge.node, level) != level)
    return [_stage(graph, nodes, level % 2 == 0, leaving) for level, nodes in members.items()]


def _on_one_side(node: Node) -> Node:
    if len(node.devices) == 1 and not node.graphs:
        return node
    devices = devices_used([node])
    host = next((device for device in devices if not device.is_local), None)
    if host is None or not any(device.is_local for device in devices):
        return node
    for inner in analysis.all_nodes([node]):
        if inner.is_variable and inner.devices[0].is_local:
            raise InvalidArgumentError(
                f"the {node.op} at {node.site} runs on {host}, and cannot reach a variable in this "
                "process: put the variable on a worker"
            )
    return relocated(node, lambda device: host if device.is_local else device)


def _stage(graph: Graph, nodes: list[Node], is_local: bool, leaving: set[Edge]) -> Stage:
    builder, inside = Builder(graph), {node.name for node in nodes}
    sources: dict[Edge, str] = {}
    for node in nodes:
        for position, edge in enumerate(node.inputs):
            source = graph[edge.node]
            if edge.node in inside or edge in sources:
                continue
            if source.op == ops.constant.name:
                builder.keep(source)
                continue
            device = graph.device(edge)
            if device.is_local != is_local:
                device = node.devices[
                    position % len(node.devices) if node._definition.collective else 0
                ]
            sources[edge] = builder.feed(graph, edge, device)
        builder.keep(node)
    results = [edge for node in nodes for edge in node.edges if edge in leaving]
    part = Graph(graph.name, tuple(builder.nodes.values()), tuple(sources.values()), tuple(results))
    return Stage(part, is_local, list(sources), results)
