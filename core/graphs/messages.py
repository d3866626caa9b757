"""Graphs to and from the `Graph` message of proto/graph.proto."""

from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from ringleader.core import dtypes, encoding
from ringleader.core.errors import InvalidArgumentError, ResourceExhaustedError
from ringleader.core.graphs.nodes import Edge, GraphDef, Node
from ringleader.core.ops import Spec, find_op
from ringleader.core.text import mebibytes
from ringleader.proto import graph_pb2

G = TypeVar("G", bound=GraphDef)

MAX_BYTES = 1 << 30
MAX_NODES = 1_000_000
MAX_DEPTH = 32


def check_size(size: int) -> None:
    """Refuse a graph that is too large."""
    if size > MAX_BYTES:
        raise ResourceExhaustedError(
            f"a graph may take {mebibytes(MAX_BYTES)}, and this one takes {mebibytes(size)}: "
            "pass large arrays as arguments"
        )


def encode(graph: GraphDef) -> bytes:
    """Return the same bytes for the same graph."""
    check_size(sum(n.outputs[0].nbytes for n in graph.nodes if n.op == "constant"))
    message = graph_pb2.Graph()
    _fill(message, graph, 0)
    data: bytes = message.SerializeToString(deterministic=True)
    check_size(len(data))
    return data


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(f"branches and loops may nest at most {MAX_DEPTH} deep")


def _fill(message: Any, graph: GraphDef, depth: int) -> None:
    _check_depth(depth)
    message.name = graph.name
    message.inputs.extend(graph.inputs)
    for edge in graph.outputs:
        message.outputs.add(node=edge.node, index=edge.position)
    for node in graph.nodes:
        module = node._definition.module
        entry = message.nodes.add(name=node.name, op=node.op, site=node.site, module=module)
        entry.devices.extend(node.devices)
        for edge in node.inputs:
            entry.inputs.add(node=edge.node, index=edge.position)
        for dtype, shape in node.outputs:
            lengths = [-1 if length is None else length for length in shape]
            entry.outputs.add(dtype=dtypes.name_of(dtype), shape=lengths)
        for name, value in node.attributes.items():
            if name == "graphs":
                for inner in value:
                    _fill(entry.graphs.add(), inner, depth + 1)
            elif node.op == "constant":
                entry.value.CopyFrom(encoding.encode_tensor(value))
            else:
                entry.attributes[name].CopyFrom(encoding.encode_attribute(value))


def decode(data: bytes, kind: type[G]) -> G:
    """Invert `encode`. Only the limits are checked: `validation` does the rest."""
    check_size(len(data))
    try:
        message = graph_pb2.Graph.FromString(data)
    except DecodeError:
        raise InvalidArgumentError("the graph is damaged, or nests too deeply") from None
    if _count_nodes(message, 0) > MAX_NODES:
        raise ResourceExhaustedError(f"a graph may have at most {MAX_NODES:,} nodes")
    return _graph(message, kind)


def _count_nodes(message: Any, depth: int) -> int:
    _check_depth(depth)
    if (count := len(message.nodes)) > MAX_NODES:
        return count
    return count + sum(_count_nodes(g, depth + 1) for node in message.nodes for g in node.graphs)


def _graph(message: Any, kind: type[G]) -> G:
    nodes = []
    for entry in message.nodes:
        find_op(entry.op, entry.module)
        attributes = {
            key: encoding.decode_attribute(entry.attributes[key])
            for key in sorted(entry.attributes)
        }
        attributes.pop("graphs", None)
        if entry.HasField("value"):
            attributes["value"] = encoding.decode_tensor(entry.value)
        if entry.graphs:
            attributes["graphs"] = tuple(_graph(inner, kind) for inner in entry.graphs)
        outputs = tuple(
            Spec(dtypes.named(spec.dtype), tuple(None if n == -1 else n for n in spec.shape))
            for spec in entry.outputs
        )
        inputs, devices = _edges(entry.inputs), tuple(entry.devices)
        nodes.append(Node(entry.name, entry.op, inputs, attributes, outputs, devices, entry.site))
    return kind(message.name, tuple(nodes), tuple(message.inputs), _edges(message.outputs))


def _edges(entries: Any) -> tuple[Edge, ...]:
    return tuple([Edge(entry.node, entry.index) for entry in entries])
