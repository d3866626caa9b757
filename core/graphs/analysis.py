"""Read-only analyses of a graph: dependencies, liveness, memory and variable accesses."""

from collections.abc import Iterable, Iterator

from ringleader.core.device_name import gpu_named
from ringleader.core.graphs import ops
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import find_op


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield nodes, and those of their branches and loops."""
    for node in nodes:
        yield node
        for inner in node.graphs:
            yield from all_nodes(inner.nodes)


def ancestors(graph: Graph, names: Iterable[str]) -> list[Node]:
    """Return, in order, the named nodes and all that they need."""
    needed, found = set(names), []
    for node in reversed(graph.nodes):
        if node.name in needed:
            needed.update(edge.node for edge in node.inputs)
            found.append(node)
    return found[::-1]


def last_uses(graph: Graph) -> dict[str, list[Edge]]:
    """Return, for each node, the values that nothing needs once it has run."""
    later, freed = set(graph.outputs), {}
    for node in reversed(graph.nodes):
        freed[node.name] = [e for e in dict.fromkeys([*node.edges, *node.inputs]) if e not in later]
        later.update(node.inputs)
    return freed


def gpus_used(graph: Graph) -> set[int]:
    """Return the GPUs that any node is on."""
    devices = {device for node in all_nodes(graph.nodes) for device in node.devices}
    return {gpu for gpu in map(gpu_named, devices) if gpu is not None}


def bytes_in(graph: Graph, edges: Iterable[Edge], gpu: int | None) -> int:
    """Return the size of those values that are on a GPU, or with None on the host."""
    return sum(graph.spec(e).nbytes for e in edges if gpu_named(graph.device(e)) == gpu)


def peak_bytes(graph: Graph, gpu: int | None) -> int:
    """Return the most that a run holds there beyond its inputs, as far as shapes are known."""
    given, freed = (ops.input.name, ops.constant.name), last_uses(graph)
    held = peak = 0
    for node in graph.nodes:
        if node.op not in given:
            held += bytes_in(graph, node.edges, gpu)
        peak = max(peak, held + max((peak_bytes(inner, gpu) for inner in node.graphs), default=0))
        held -= bytes_in(graph, (e for e in freed[node.name] if graph[e.node].op not in given), gpu)
    return peak


def operands(node: Node, inner: Graph) -> Iterator[tuple[Edge, str]]:
    """Pair what a node gives to one of its graphs with that graph's inputs."""
    if node.op == ops.custom_gradient.name:
        captures = inner.inputs[node.attributes["results"] :]
        return zip(node.inputs[::-1], captures[::-1], strict=False)
    return zip(node.inputs[node.attributes.get("deciders", 0) :], inner.inputs, strict=False)


def accesses(graph: Graph) -> dict[str, set[str]]:
    """Return what a graph does to each of its inputs that is a variable."""
    found: dict[str, set[str]] = {}
    for node in graph.nodes:
        # In one task's part of a graph, a node that stands for a collective names it.
        stands_in = node.op in (ops.take_part.name, ops.LOCAL_COLLECTIVE)
        if access := find_op(node.attributes["collective"] if stands_in else node.op).access:
            for edge in node.inputs:
                if graph[edge.node].is_variable:
                    found.setdefault(edge.node, set()).add(access)
        for inner in node.graphs if node.op in ops.CONTROL else ():
            inside = accesses(inner)
            for edge, name in operands(node, inner):
                if name in inside:
                    found.setdefault(edge.node, set()).update(inside[name])
    return found
