"""Graphs as text and as Graphviz's DOT."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringleader.core.graphs.nodes import GraphDef, Node, edge_specs
from ringleader.core.text import printable, quoted


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return quoted(value.tolist(), 40) if value.size <= 8 else "..."
    return str(value) if isinstance(value, np.dtype) else quoted(value, 60)


def _attributes(node: Node) -> list[str]:
    shown = sorted(node.attributes.keys() - {"graphs", "devices"})
    return [f"{name}={_value(node.attributes[name])}" for name in shown]


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def as_text(graph: GraphDef) -> str:
    """Return a line for each node."""
    return "\n".join(map(_line, _lines(graph)))


def _lines(graph: GraphDef) -> Iterator[str]:
    yield f"graph {graph.name}({', '.join(graph.inputs)}):"
    for node in graph.nodes:
        call = f"{node.op}({', '.join([*map(str, node.inputs), *_attributes(node)])})"
        specs = f": {', '.join(map(str, node.outputs))}" if node.outputs else ""
        yield f"  {node.name}{specs} = {call} on {', '.join(dict.fromkeys(node.devices))}"
        yield from (f"    {line}" for inner in node.graphs for line in _lines(inner))
    yield f"  return {', '.join(map(str, graph.outputs))}"


def _label(*lines: str) -> str:
    escaped = (_line(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def as_dot(graph: GraphDef) -> str:
    """Return a box for each node, with a frame around each branch and loop body."""
    body = "".join(f"  {line}\n" for line in _statements(graph, itertools.count()))
    return f"digraph {_label(graph.name)} {{\n  node [shape=box];\n{body}}}\n"


def _statements(graph: GraphDef, numbers: Iterator[int]) -> Iterator[str]:
    ids, specs = {node.name: f"n{next(numbers)}" for node in graph.nodes}, edge_specs(graph)
    for node in graph.nodes:
        label = _label(
            node.name, " ".join([node.op, *_attributes(node)]), *dict.fromkeys(node.devices)
        )
        yield f"{ids[node.name]} [label={label}{', style=bold' if node.stateful else ''}];"
        for edge in node.inputs:
            yield f"{ids[edge.node]} -> {ids[node.name]} [label={_label(str(specs[edge]))}];"
        for inner in node.graphs:
            yield f"subgraph cluster{next(numbers)} {{"
            yield f"  label={_label(f'{node.name}: {inner.name}')};"
            yield from (f"  {line}" for line in _statements(inner, numbers))
            yield "}"
