"""Adds a branch or a loop to a trace, and gives a tape inside that trace its gradient.

The gradient is another branch or loop, which computes the forward pass again. That is only right
if it gives the same values, so variables that it only reads are read once, before it.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ringleader.client.array.creation import zeros_like
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import TracedValue
from ringleader.client.dispatch.values import Value
from ringleader.client.execution import ordering
from ringleader.client.functions.tracing import trace
from ringleader.client.gradients.tape import GradientTape
from ringleader.client.tensors.tensor import Tensor
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import UnimplementedError
from ringleader.core.graphs import analysis, ops
from ringleader.core.graphs.graph import Graph, with_graphs
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import OpDef, Spec, manipulation, variables

Replay: TypeAlias = Callable[[Graph, Sequence[Value]], list[Value]]


def add(
    op: OpDef,
    graphs: Sequence[Graph],
    deciders: Sequence[Value],
    operands: Sequence[Value],
    replay: Replay,
) -> list[Value]:
    """Add the node. All the branches' outputs must be on the same devices."""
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
    devices = [*map(last.device, last.outputs)] or [_anywhere(graphs, deciders)]
    attributes = {"graphs": tuple(graphs)} | ({"deciders": len(deciders)} if deciders else {})
    inputs = [*deciders, *operands]
    outputs: list[Value] = list(scope.trace.add_node(op, inputs, attributes, specs, devices))
    for graph in graphs:
        done = analysis.accesses(graph)
        for name, cell in zip(graph.inputs, operands, strict=False):
            if done.get(name, set()).intersection(ordering.WRITES):
                cell.count_write()
    record(op, inputs, attributes, outputs, replay)
    return outputs


def loosen(a: Spec, b: Spec) -> Spec:
    """Return a spec that covers two with the same dtype and number of axes."""
    return Spec(
        a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    )


def _anywhere(graphs: Sequence[Graph], deciders: Sequence[Value]) -> Any:
    return deciders[0].device if deciders else graphs[0].device(graphs[0].outputs[0])


def record(
    op: OpDef,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    outputs: Sequence[Value],
    replay: Replay,
) -> None:
    """Show the tapes a branch or a loop."""
    for tape in scope.tapes:
        for cell in (value for value in inputs if value.is_cell):
            tape.watch(cell)
        tracked = [value in tape.tracked for value in inputs]
        gradient = functools.partial(_gradients, op, tracked, replay)
        tape.record(
            dataclasses.replace(op, joint_gradient=gradient), inputs, attributes, outputs, None
        )


def _read_first(
    graphs: Sequence[Graph], operands: Sequence[Value]
) -> tuple[list[Graph], list[Value]]:
    uses = [(graph.inputs, analysis.accesses(graph)) for graph in graphs]
    read_only = {
        position
        for position, value in enumerate(operands)
        if value.is_cell
        and all(
            done.get(name, {"read"}) == {"read"}
            for names, done in uses
            for name in names[position : position + 1]
        )
    }
    return (
        [_given_values(g, {g.inputs[p] for p in read_only if p < len(g.inputs)}) for g in graphs],
        [
            dispatch(variables.read, [x], {})[0] if p in read_only else x
            for p, x in enumerate(operands)
        ],
    )


def _given_values(graph: Graph, names: set[str]) -> Graph:
    """Turn some inputs from variables into their values."""

    def changed(node: Node) -> Node:
        if node.name in names:
            return node.replace(attributes={})
        if node.op == variables.read.name and node.inputs[0].node in names:
            return node.replace(op=manipulation.identity.name)
        return with_graphs(
            node,
            lambda g: _given_values(
                g, {n for e, n in analysis.operands(node, g) if e.node in names}
            ),
        )

    return graph.replace(nodes=map(changed, graph.nodes))


def _is_differentiable(value: Value) -> bool:
    return is_inexact(value.dtype) and not value.is_cell


def _gradients(
    op: OpDef,
    tracked: list[bool],
    replay: Replay,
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
    seeds = [
        (zeros_like(y[p], device=y[p].device) if g[p] is None else g[p])._value for p in floats
    ]
    # An output with no gradient is left out, and not given zeros: 0 * inf is NaN.
    live = {position for position in floats if g[position] is not None}
    if op is ops.case:
        pulls = [_pull_back(graph, operands, seeds, wanted, live, replay) for graph in graphs]
        reached = set().union(*(found for _, found in pulls))
        results = add(
            op, [pull for pull, _ in pulls], values[:deciders], [*operands, *seeds], replay
        )
    else:
        condition, body = map(_without_effects, graphs)
        state = [_like(body[name]) for name in body.inputs]
        while True:
            pull, reached = _pull_back(
                body, state, [state[p] for p in floats], wanted | set(floats), live, replay
            )
            # A gradient that reaches a loop variable flows on into the round before.
            if reached.intersection(floats) <= live:
                break
            live = live | reached.intersection(floats)
        reached |= live
        results = add(ops.while_gradient, [condition, body, pull], [], [*operands, *seeds], replay)
    positions = [position for position, x in enumerate(operands) if _is_differentiable(x)]
    found = {
        p: Tensor(result) for p, result in zip(positions, results, strict=True) if p in reached
    }
    return [None] * deciders + [found.get(position) for position in range(len(operands))]


def _like(node: Node) -> Value:
    value = TracedValue(node.outputs[0], node.devices[0])
    value.accesses = {} if node.is_variable else None
    return value


def _pull_back(
    graph: Graph,
    operands: Sequence[Value],
    seeds: Sequence[Value],
    wanted: set[int],
    live: set[int],
    replay: Replay,
) -> tuple[Graph, set[int]]:
    """Return a graph from the operands and the seeds to a gradient for each float operand.

    Also return the operands that are `wanted` and lead to a `live` output. The rest get zeros.
    """
    floats = [p for p, edge in enumerate(graph.outputs) if is_inexact(graph.spec(edge).dtype)]
    forward = _without_effects(graph.replace(outputs=tuple(graph.outputs[p] for p in sorted(live))))
    reached: set[int] = set()

    def gradients(*values: Value) -> list[Tensor]:
        xs = {p: Tensor(x) for p, x in enumerate(values[: len(operands)]) if _is_differentiable(x)}
        weights = [
            Tensor(w) for p, w in zip(floats, values[len(operands) :], strict=True) if p in live
        ]
        with GradientTape() as tape:
            tape.watch(sources := {p: x for p, x in xs.items() if p in wanted})
            targets = [*map(Tensor, replay(forward, values))]
        found = tape.gradient(targets, sources, output_gradients=weights)
        reached.update(position for position, each in found.items() if each is not None)
        return [found[p] if p in reached else zeros_like(x, device=x.device) for p, x in xs.items()]

    return trace(f"gradient of {graph.name}", gradients, [*operands, *seeds]).graph, reached


def _without_effects(graph: Graph) -> Graph:
    """Return only what the outputs need, which must give the same if it is run again."""
    needed = analysis.ancestors(graph, [*graph.inputs, *(edge.node for edge in graph.outputs)])
    for node in needed:
        if node.stateful and not node._definition.takes_context:
            raise UnimplementedError(
                f"its {node.op}, at {node.site}, might give another value when computed again: "
                "move that out of the branch or the loop, or put the tape around the call"
            )
    return graph.replace(
        nodes=[with_graphs(n, _without_effects) if n.stateful else n for n in needed]
    )
