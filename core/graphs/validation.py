"""Checks a graph that came from the wire, from a file or from a user's pass."""

from collections.abc import Sequence

from ringleader.core.errors import InvalidArgumentError, translate
from ringleader.core.graphs import ops
from ringleader.core.graphs.nodes import Edge, GraphDef, Node, edge_specs
from ringleader.core.ops import Spec, rules, variables
from ringleader.core.text import listing, printable, quoted

# All but the first are defined in `runtime`, which this layer cannot import.
_NEVER_NODES = {variables.create.name, "copy", "nothing", "register", "call"}
_GRAPH_COUNTS = {ops.while_loop.name: 2, ops.while_gradient.name: 3}


def check(graph: GraphDef) -> None:
    """Raise unless every node comes after its inputs, and has the outputs that its op gives."""
    earlier: dict[str, Node] = {}
    for node in graph.nodes:
        try:
            if node.name in earlier:
                raise InvalidArgumentError("another node has its name")
            _check_node(node, [_source(graph, earlier, edge) for edge in node.inputs])
        except Exception as error:
            where = f"node {quoted(node.name)} of graph {quoted(graph.name)}"
            raise InvalidArgumentError(f"{where}: {printable(str(translate(error)))}") from None
        earlier[node.name] = node
    for edge in graph.outputs:
        _source(graph, earlier, edge)
    if sorted(graph.inputs) != sorted(n.name for n in graph.nodes if n.op == ops.input.name):
        raise InvalidArgumentError(f"graph {quoted(graph.name)} must list each input node once")


def _source(graph: GraphDef, earlier: dict[str, Node], edge: Edge) -> tuple[Spec, bool]:
    """Return an input's spec, and whether it is a variable."""
    node = earlier.get(edge.node)
    if node is None and any(later.name == edge.node for later in graph.nodes):
        raise InvalidArgumentError(
            f"it needs {quoted(edge.node)}, which is later: there may be a cycle"
        )
    if node is None or not 0 <= edge.position < len(node.outputs):
        raise InvalidArgumentError(f"there is no output {quoted(str(edge))}")
    return node.outputs[edge.position], node.is_variable


def _check_node(node: Node, sources: Sequence[tuple[Spec, bool]]) -> None:
    op, specs = node._definition, [spec for spec, _ in sources]
    if op.name in _NEVER_NODES:
        raise InvalidArgumentError(f"{op.name} cannot be in a graph")
    if len(node.devices) < max(1, len(node.outputs)):
        raise InvalidArgumentError("it needs a device for each output")
    for spec in node.outputs:
        rules.new_tensor(*spec)
    for inner in node.graphs:
        check(inner)
    if node.op in ops.CONTROL:
        _check_control(node, specs)
    elif op is ops.input and (node.inputs or len(node.outputs) != 1):
        raise InvalidArgumentError("an input has one output and no inputs")
    elif op.rule is not ops.declared:
        cells = 0 if op.access is None else node.attributes["size"] if op.collective else 1
        for position, (_, is_variable) in enumerate(sources):
            if is_variable != (position < cells):
                raise InvalidArgumentError("only the first input of a variable's op is a variable")
        _require_fit(op.infer(specs, node.attributes), node.outputs)


def _check_control(node: Node, inputs: Sequence[Spec]) -> None:
    if not node.graphs or len(node.graphs) != _GRAPH_COUNTS.get(node.op, len(node.graphs)):
        raise InvalidArgumentError(f"{node.op} cannot have {len(node.graphs)} graphs")
    operands = inputs[node.attributes.get("deciders", 0) :]
    for inner in node.graphs:
        specs = edge_specs(inner)
        _require_fit(operands[: len(inner.inputs)], [specs[Edge(name)] for name in inner.inputs])
        if node.op == ops.case.name or inner is node.graphs[-1]:
            _require_fit([specs[edge] for edge in inner.outputs], node.outputs)


def fits(found: Spec, stated: Spec) -> bool:
    """Whether two specs could describe the same tensor."""
    return found.dtype == stated.dtype and rules.agree(found.shape, stated.shape) is not None


def all_fit(found: Sequence[Spec], stated: Sequence[Spec]) -> bool:
    """Whether two lists of specs could describe the same tensors."""
    return len(found) == len(stated) and all(map(fits, found, stated))


def _require_fit(found: Sequence[Spec], stated: Sequence[Spec]) -> None:
    if not all_fit(found, stated):
        raise InvalidArgumentError(f"it has ({listing(found)}) where it says ({listing(stated)})")
