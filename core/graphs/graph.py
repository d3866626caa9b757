"""Graph: a traced function, as data."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ringleader.core.errors import NotFoundError
from ringleader.core.graphs import drawing, files, messages, validation
from ringleader.core.graphs.nodes import Edge, GraphDef, Node
from ringleader.core.ops import Spec
from ringleader.core.text import quoted, suggestion


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph(GraphDef):
    """Nodes in the order in which they run. `graph[name]` is one, and `print(graph)` shows all.

    `inputs` names the `input` nodes. `captures` holds the tensor or the variable of each that the
    traced function took from its surroundings; those are not saved.
    """

    captures: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", tuple(self.nodes))

    @functools.cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        if name not in self._by_name:
            advice = suggestion(str(name), self._by_name)
            raise NotFoundError(f"{self.name} has no node called {quoted(name)}{advice}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def spec(self, edge: Edge) -> Spec:
        """Return the dtype and the shape of a node's output."""
        return self[edge.node].outputs[edge.position]

    def device(self, edge: Edge) -> Any:
        """Return the device of a node's output."""
        return self[edge.node].devices[edge.position]

    def replace(self, **changes: Any) -> Graph:
        """Return a copy with other values for some fields."""
        return dataclasses.replace(self, **changes)

    def to_dot(self) -> str:
        """Return the graph in Graphviz's language."""
        return drawing.as_dot(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph to a file, which is replaced whole or not at all."""
        files.write(path, messages.encode(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """Read and check what `save` wrote."""
        return parse(files.read(path))

    def __str__(self) -> str:
        return drawing.as_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name} of {len(self.nodes)} nodes>"


def parse(data: bytes) -> Graph:
    """Decode a graph from outside this process, and check it."""
    graph = messages.decode(data, Graph)
    validation.check(graph)
    return graph


def with_graphs(node: Node, change: Callable[[Graph], Graph]) -> Node:
    """Return `node` with `change` applied to each graph that it holds."""
    if not node.graphs:
        return node
    return node.replace(attributes={**node.attributes, "graphs": tuple(map(change, node.graphs))})
