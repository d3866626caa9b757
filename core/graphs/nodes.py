"""A graph's data: nodes, and the edges between them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ringleader.core.errors import NotFoundError
from ringleader.core.ops import OpDef, Spec, find_op
from ringleader.core.text import listing, quoted


class Edge(NamedTuple):
    """One output of one node. It is written "node", or "node:1" for a later output."""

    node: str
    position: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.position}" if self.position else self.node


class AttributeInfo(NamedTuple):
    """An attribute's type, or its items' if it is a list, and then also its length."""

    type: str
    is_list: bool
    length: int | None


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One op in a graph. `devices` has one for each output, or just one if there are none."""

    name: str
    op: str
    inputs: tuple[Edge, ...]
    attributes: Mapping[str, Any]
    outputs: tuple[Spec, ...]
    devices: tuple[Any, ...]
    site: str = ""

    @property
    def _definition(self) -> OpDef:
        return find_op(self.op)

    @property
    def stateful(self) -> bool:
        """Whether the node has an effect or reads one, so that a pass must leave it in place."""
        return self._definition.stateful

    @property
    def is_variable(self) -> bool:
        """Whether the node is an input that takes a variable."""
        return self.op == "input" and bool(self.attributes.get("variable"))

    @property
    def edges(self) -> list[Edge]:
        """The node's outputs, as other nodes name them."""
        return [Edge(self.name, position) for position in range(len(self.outputs))]

    @property
    def graphs(self) -> tuple[Any, ...]:
        """The branches of a `case`, or the condition and the body of a loop."""
        return self.attributes.get("graphs", ())  # type: ignore[no-any-return]

    def replace(self, **changes: Any) -> Node:
        """Return a copy with other values for some fields."""
        return dataclasses.replace(self, **changes)

    def attribute_info(self, name: str) -> AttributeInfo:
        """Describe an attribute, as "bool", "int", "float", "str", "dtype", "tensor" and so on."""
        if name not in self.attributes:
            known = listing(self.attributes) or "none"
            raise NotFoundError(f"{self.name} has no attribute {quoted(name)}, but {known}")
        if not isinstance(value := self.attributes[name], tuple):
            return AttributeInfo(_type_name(value), False, None)
        kinds = set(map(_type_name, value))
        return AttributeInfo(kinds.pop() if len(kinds) == 1 else "any", True, len(value))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphDef:
    """What is checked, drawn and encoded. The public `Graph` adds the methods that do those."""

    name: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[Edge, ...]


def edge_specs(graph: GraphDef) -> dict[Edge, Spec]:
    """Return the dtype and the shape of every node's outputs."""
    return {e: spec for n in graph.nodes for e, spec in zip(n.edges, n.outputs, strict=True)}


def _type_name(value: Any) -> str:
    for kind, name in ((np.dtype, "dtype"), (np.ndarray, "tensor"), (str, "str"), (tuple, "list")):
        if isinstance(value, kind):
            return name
    return "none" if value is None else type(value).__name__.lower()
