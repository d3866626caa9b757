"""Feeds a graph's nodes through `dispatch` again, so that a tape or another trace sees each."""

import functools
from collections.abc import Sequence
from typing import Any

from ringleader.client.dispatch.dispatcher import dispatch, move
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.functions import control_nodes, custom_gradients
from ringleader.client.functions.executable import Executable, local_frame
from ringleader.client.functions.tracing import trace
from ringleader.client.tensors.tensor import Tensor
from ringleader.core.errors import UnimplementedError
from ringleader.core.graphs import analysis, ops
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node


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
    if node.op in ops.CONTROL:
        inputs = [_placed(value, node.devices[0]) for value in inputs]
        return _add_control(node, inputs) if scope.trace else _run_control(node, inputs)
    if op.collective:
        return dispatch(op, inputs, {**node.attributes, "devices": node.devices})
    return dispatch(op, inputs, node.attributes, node.devices[0])


def _add_control(node: Node, inputs: list[Value]) -> Sequence[Value]:
    count = node.attributes.get("deciders", 0)
    return control_nodes.add(node._definition, node.graphs, inputs[:count], inputs[count:], replay)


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
    alone = trace(node.op, lambda *xs: [*map(Tensor, _add_control(node, list(xs)))], inputs)
    outputs = Executable(alone.graph, "tuned").run(inputs)
    control_nodes.record(node._definition, inputs, node.attributes, outputs, replay)
    return outputs


def _attach_gradient(node: Node, inputs: list[Value]) -> Sequence[Value]:
    name, count, given = (node.attributes[key] for key in ("name", "results", "given"))
    arguments, captured = inputs[count : count + len(given)], inputs[count + len(given) :]
    backward = functools.partial(_custom_backward, node, captured)
    return custom_gradients.attach(name, backward, arguments, inputs[:count])


def _custom_backward(node: Node, captured: list[Value], *g: Tensor) -> list[Tensor | None]:
    if not node.graphs:
        raise UnimplementedError(node.attributes["problem"])
    gradients = map(Tensor, replay(node.graphs[0], [*(each._value for each in g), *captured]))
    return [next(gradients) if has else None for has in node.attributes["given"]]
