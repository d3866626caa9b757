"""Builder: makes a graph node by node, often from another."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ringleader.core.graphs import ops
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import OpDef, Spec


class Builder:
    """Rewrites `source`: `keep` copies one of its nodes, and `forward` replaces one's outputs."""

    def __init__(self, source: Graph | None = None) -> None:
        self.nodes: dict[str, Node] = {}
        self._taken = {node.name for node in source or ()}
        self._counts: collections.Counter[str] = collections.Counter()
        self._forwards: dict[Edge, Edge] = {}

    def add(
        self,
        op: OpDef,
        inputs: Sequence[Edge],
        attributes: Mapping[str, Any],
        devices: Sequence[Any],
        site: str = "",
        *,
        outputs: Sequence[Spec] | None = None,
        name: str = "",
    ) -> Node:
        """Append a node. Its outputs are inferred unless given, and may share one device."""
        if outputs is None:
            outputs = op.infer([*map(self.spec, inputs)], attributes)
        devices = tuple(devices) * (max(1, len(outputs)) if len(devices) == 1 else 1)
        name = self.new_name(name or op.name)
        node = self.nodes[name] = Node(
            name, op.name, tuple(inputs), attributes, tuple(outputs), devices, site
        )
        return node

    def feed(self, source: Graph, edge: Edge, device: Any) -> str:
        """Have later nodes read a new input in place of an edge, and return the input's name."""
        node = source[edge.node]
        attributes = node.attributes if node.op == ops.input.name else {}
        entry = self.add(ops.input, [], attributes, [device], outputs=[source.spec(edge)])
        self.forward([edge], entry.edges)
        return entry.name

    def new_name(self, stem: str) -> str:
        """Take a name that no node has."""
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def rewired(self, node: Node) -> Node:
        """Return a node of the source, reading what its inputs have been forwarded to."""
        inputs = self.edges(node.inputs) if self._forwards else node.inputs
        return node if inputs == node.inputs else node.replace(inputs=inputs)

    def keep(self, node: Node) -> None:
        """Append a node of the source."""
        self.nodes[node.name] = self.rewired(node)

    def forward(self, old: Iterable[Edge], new: Iterable[Edge]) -> None:
        """Have later nodes read `new` in place of `old`."""
        self._forwards.update(zip(old, new, strict=True))

    def edges(self, edges: Iterable[Edge]) -> tuple[Edge, ...]:
        """Return what edges of the source have been forwarded to."""
        return tuple([self._forwards.get(edge, edge) for edge in edges])

    def spec(self, edge: Edge) -> Spec:
        """Return the spec of an output that has been added."""
        return self.nodes[edge.node].outputs[edge.position]

    def finish(self, source: Graph) -> Graph:
        """Return `source` with the nodes that were added or kept."""
        return source.replace(nodes=self.nodes.values(), outputs=self.edges(source.outputs))
