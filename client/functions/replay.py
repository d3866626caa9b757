"""Feeds a graph's nodes through `dispatch` again, so that a tape or another trace sees each.

Branches and loops are here too, since replaying one adds it to a trace, and its gradient replays
its graphs. That gradient is another branch or loop, which computes the forward pass again. It must
get the same values, so the variables that it only reads are read once, before it.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ringleader.client.array.creation import zeros_like
from ringleader.client.devices.sharded.tracing import noted
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.dispatcher import dispatch, move, recorded
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import TracedValue
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.execution import ordering
from ringleader.client.functions import custom_gradients, packing, sharded_values
from ringleader.client.functions.executable import Executable, local_frame
from ringleader.client.functions.tracing import trace
from ringleader.client.gradients.tape import GradientTape
from ringleader.client.tensors.tensor import Tensor
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import UnimplementedError
from ringleader.core.graphs import analysis, ops
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph, with_graphs
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import OpDef, Spec, find_op, manipulation, variables


def replay(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Submit each node, given at least the graph's inputs, and return its outputs."""
    values = {Edge(name): value for name, value in zip(graph.inputs, inputs, strict=False)}
    last_uses, outer = analysis.last_uses(graph), scope.trace
    site = outer.site if outer else ""
    with scope.changed(device=None, policy="silent"):
        try:
            for node in graph.nodes:
                if outer:
                    outer.site = node.site
                if node.op != ops.input.name:
                    outputs = _submit(node, [values[edge] for edge in node.inputs])
                    values.update(zip(node.edges, outputs, strict=True))
                for edge in last_uses[node.name]:
                    del values[edge]
        finally:
            if outer:
                outer.site = site
        return [_placed(values[edge], graph.device(edge)) for edge in graph.outputs]


def _placed(value: Value, device: Any) -> Value:
    return move(value, device) if value.device is None else value


def _submit(node: Node, inputs: list[Value]) -> Sequence[Value]:
    op = node._definition
    if op is ops.constant:
        return [LocalValue.of(node.attributes["value"])]
    if op is ops.custom_gradient:
        return _attach_gradient(node, inputs)
    if op is ops.whole_op:
        return _record_whole_op(node, inputs)
    if node.op in ops.CONTROL:
        inputs = [_placed(value, node.devices[0]) for value in inputs]
        return _trace_control(node, inputs) if scope.trace else _run_control(node, inputs)
    if op.collective:
        return dispatch(op, inputs, {**node.attributes, "devices": node.devices})
    return dispatch(op, inputs, node.attributes, node.devices[0])


def _trace_control(node: Node, inputs: list[Value]) -> Sequence[Value]:
    count = node.attributes.get("deciders", 0)
    return add_control(node._definition, node.graphs, inputs[:count], inputs[count:])


def _run_control(node: Node, inputs: list[Value]) -> Sequence[Value]:
    """Take a branch or go round a loop from here, so that a tape sees what really ran."""

    def decide(deciders: Sequence[Value]) -> int:
        return ops.decide([value.read() for value in deciders])

    if node.op == ops.case.name:
        count = node.attributes["deciders"]
        return replay(ops.choose(decide(inputs[:count]), node.graphs), inputs[count:])
    if node.op == ops.while_loop.name:
        condition, body = node.graphs
        frame = local_frame(node.devices[0].client)
        while decide(replay(condition, inputs)):
            frame.check()
            inputs[: len(node.outputs)] = replay(body, inputs)
        return inputs[: len(node.outputs)]
    alone = trace(node.op, lambda *xs: [*map(Tensor, _trace_control(node, list(xs)))], inputs)
    outputs = Executable(alone.graph, "tuned").run(inputs)
    _record_control(node._definition, inputs, node.attributes, outputs)
    return outputs


def _attach_gradient(node: Node, inputs: list[Value]) -> Sequence[Value]:
    name, count, given = (node.attributes[key] for key in ("name", "results", "given"))
    arguments, captured = inputs[count : count + len(given)], inputs[count + len(given) :]

    def backward(*g: Tensor) -> list[Tensor | None]:
        if not node.graphs:
            raise UnimplementedError(node.attributes["problem"])
        gradients = map(Tensor, replay(node.graphs[0], [*(each._value for each in g), *captured]))
        return [next(gradients) if has else None for has in given]

    return custom_gradients.attach(name, backward, arguments, inputs[:count])


def _record_whole_op(node: Node, leaves: list[Value]) -> Sequence[Value]:
    """Show the tapes the op on sharded arrays that made a node's first inputs."""
    op, attributes = find_op(node.attributes["op"]), dict(node.attributes["attributes"])
    forms, results = sharded_values.forms_of(node, leaves), node.attributes["results"]
    count = results // len(forms[0].parts)
    outputs: Sequence[ShardedValue] = forms[:count]
    if scope.trace:
        outputs = noted(scope.trace, op, forms[count:], attributes, outputs)
    inputs = packing.pack(forms[count:], leaves[results:])
    return packing.unpack(recorded(op, inputs, attributes, outputs, outputs[0].device))


def add_control(
    op: OpDef, graphs: Sequence[Graph], deciders: Sequence[Value], operands: Sequence[Value]
) -> list[Value]:
    """Add a branch or a loop to the trace. Every branch's outputs must be on the same devices."""
    assert scope.trace is not None
    if scope.tapes:
        graphs, operands = _read_first(graphs, operands)
    last = graphs[-1]
    if op is ops.case:
        ends = zip(*([*map(graph.spec, graph.outputs)] for graph in graphs), strict=True)
        specs = [functools.reduce(loosen, each) for each in ends]
    elif op is ops.while_loop:
        specs = [last.spec(Edge(name)) for name in last.inputs[: len(last.outputs)]]
    else:
        specs = [*map(last.spec, last.outputs)]
    # A node with no outputs runs where its index or its condition is.
    devices = [*map(last.device, last.outputs)] or [
        deciders[0].device if deciders else graphs[0].device(graphs[0].outputs[0])
    ]
    attributes = {"graphs": tuple(graphs)} | ({"deciders": len(deciders)} if deciders else {})
    inputs = [*deciders, *operands]
    outputs: list[Value] = list(scope.trace.add_node(op, inputs, attributes, specs, devices))
    for graph in graphs:
        done = analysis.accesses(graph)
        for name, cell in zip(graph.inputs, operands, strict=False):
            if done.get(name, set()).intersection(ordering.WRITES):
                cell.count_write()
    _record_control(op, inputs, attributes, outputs)
    return outputs


def loosen(a: Spec, b: Spec) -> Spec:
    """Return a spec that covers two with the same dtype and number of axes."""
    return Spec(
        a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    )


def _record_control(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: Sequence[Value]
) -> None:
    """Show the tapes a branch or a loop."""
    for tape in scope.tapes:
        for cell in (value for value in inputs if value.is_cell):
            tape.watch(cell)
        tracked = [value in tape.tracked for value in inputs]
        gradient = functools.partial(_gradients, op, tracked)
        differentiable = dataclasses.replace(op, joint_gradient=gradient)
        tape.record(differentiable, inputs, attributes, outputs, None)


def _read_first(
    graphs: Sequence[Graph], operands: Sequence[Value]
) -> tuple[list[Graph], list[Value]]:
    """Read now each variable that the graphs only read, and give them its value instead."""
    read_only = {position for position, value in enumerate(operands) if value.is_cell}
    for graph in graphs:
        done = analysis.accesses(graph)
        read_only -= {p for p, name in enumerate(graph.inputs) if done.get(name, set()) - {"read"}}
    values = list(operands)
    given = [{name: p for p, name in enumerate(g.inputs) if p in read_only} for g in graphs]

    def read_now(node: Node, positions: list[int]) -> None:
        if values[positions[0]].is_cell:
            results = _submit(node, [operands[position] for position in positions])
            for position, value in zip(positions, results, strict=True):
                values[position] = value

    graphs = [_given_values(g, cells, read_now) for g, cells in zip(graphs, given, strict=True)]
    for position in sorted(read_only):
        if values[position].is_cell:
            (values[position],) = dispatch(variables.read, [operands[position]], {})
    return graphs, values


def _given_values(
    graph: Graph, cells: dict[str, int], on_read: Callable[[Node, list[int]], None]
) -> Graph:
    """Turn some inputs from variables into their values.

    `cells` numbers those inputs. `on_read` gets each node that read some, and their numbers.
    """
    builder = Builder(graph)

    def changed(node: Node, inner: Graph) -> Graph:
        passed = analysis.operands(node, inner)
        inside = {name: cells[edge.node] for edge, name in passed if edge.node in cells}
        return _given_values(inner, inside, on_read)

    for node in graph.nodes:
        if node.name in cells:
            builder.keep(node.replace(attributes={}))
        elif node._definition.access == "read" and node.inputs[0].node in cells:
            on_read(node, [cells[edge.node] for edge in node.inputs])
            for cell, result, device in zip(node.inputs, node.edges, node.devices, strict=True):
                copy = builder.add(manipulation.identity, [cell], {}, [device], node.site)
                builder.forward([result], copy.edges)
        else:
            builder.keep(with_graphs(node, functools.partial(changed, node)))
    return builder.finish(graph)


def _zeros(like: Tensor) -> Tensor:
    return zeros_like(like, device=like.device)


def _is_differentiable(value: Value) -> bool:
    return is_inexact(value.dtype) and not value.is_cell


def _gradients(
    op: OpDef,
    tracked: list[bool],
    xp: Any,
    g: Any,
    y: Any,
    *inputs: Tensor,
    graphs: Any,
    deciders: int = 0,
) -> list[Tensor | None]:
    if op is ops.while_gradient:
        raise UnimplementedError("a loop that is traced under its tape has only a first derivative")
    values = [x._value for x in inputs]
    operands, wanted = values[deciders:], {p for p, yes in enumerate(tracked[deciders:]) if yes}
    floats = [position for position, z in enumerate(y) if is_inexact(z.dtype)]
    seeds = [(_zeros(y[p]) if g[p] is None else g[p])._value for p in floats]
    # An output with no gradient is left out, and not given zeros: 0 * inf is NaN.
    live = {position for position in floats if g[position] is not None}
    if op is ops.case:
        pulled = [_pull_back(graph, operands, seeds, wanted, live) for graph in graphs]
        pulls = [pull for pull, _ in pulled]
        reached = set().union(*(found for _, found in pulled))
        results = add_control(op, pulls, values[:deciders], [*operands, *seeds])
    else:
        condition, body = map(_without_effects, graphs)
        state: list[Value] = [
            TracedValue(node.outputs[0], node.devices[0], is_cell=node.is_variable)
            for node in (body[name] for name in body.inputs)
        ]
        carried = [state[position] for position in floats]
        while True:
            pull, reached = _pull_back(body, state, carried, wanted | set(floats), live)
            # A gradient that reaches a loop variable flows on into the round before.
            if reached.intersection(floats) <= live:
                break
            live = live | reached.intersection(floats)
        reached |= live
        results = add_control(ops.while_gradient, [condition, body, pull], [], [*operands, *seeds])
    positions = [position for position, x in enumerate(operands) if _is_differentiable(x)]
    found = dict(zip(positions, map(Tensor, results), strict=True))
    gradients = [found.get(p) if p in reached else None for p in range(len(operands))]
    return [None] * deciders + gradients


def _pull_back(
    graph: Graph, operands: list[Value], seeds: list[Value], wanted: set[int], live: set[int]
) -> tuple[Graph, set[int]]:
    """Return a graph from the operands and the seeds to a gradient for each float operand.

    Also return the operands that are `wanted` and lead to a `live` output. The rest get zeros.
    """
    floats = [p for p, edge in enumerate(graph.outputs) if is_inexact(graph.spec(edge).dtype)]
    forward = _without_effects(graph.replace(outputs=tuple(graph.outputs[p] for p in sorted(live))))
    reached: set[int] = set()

    def gradients(*values: Value) -> list[Tensor]:
        xs = {p: Tensor(x) for p, x in enumerate(values[: len(operands)]) if _is_differentiable(x)}
        given = dict(zip(floats, values[len(operands) :], strict=True))
        weights = [Tensor(given[position]) for position in sorted(live)]
        with GradientTape() as tape:
            tape.watch(sources := {p: x for p, x in xs.items() if p in wanted})
            targets = [*map(Tensor, replay(forward, values))]
        found = tape.gradient(targets, sources, output_gradients=weights)
        reached.update(position for position, each in found.items() if each is not None)
        return [found[p] if p in reached else _zeros(x) for p, x in xs.items()]

    return trace(f"gradient of {graph.name}", gradients, [*operands, *seeds]).graph, reached


def _without_effects(graph: Graph) -> Graph:
    """Return only what the outputs need, which must give the same if it is run again."""
    needed = analysis.ancestors(graph, [*graph.inputs, *(edge.node for edge in graph.outputs)])
    for node in needed:
        if node._definition.access or (node.stateful and not node._definition.takes_context):
            raise UnimplementedError(
                f"its {node.op}, at {node.site}, might give another value when computed again: "
                "move that out of the branch or the loop, or put the tape around the call"
            )
    return graph.replace(
        nodes=[with_graphs(n, _without_effects) if n.stateful else n for n in needed]
    )
