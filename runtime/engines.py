"""The engines, which compile a graph: `engine(graph)(frame, inputs)` gives its outputs."""

import functools
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ringleader.core.device_name import gpu_named
from ringleader.core.dtypes import Array
from ringleader.core.errors import InternalError, InvalidArgumentError
from ringleader.core.graphs import analysis, ops, validation
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import Spec, find_op
from ringleader.core.text import listing, quoted
from ringleader.runtime import placement
from ringleader.runtime.call_frame import CallFrame
from ringleader.runtime.execution import evaluate, located

Arrays: TypeAlias = Sequence[Array]
# If given, it gets the seconds that each node takes, by the node's name.
Timings: TypeAlias = dict[str, float] | None


class Engine:
    """A compiled graph. If it or a graph around it `uses_gpus`, values may be in any memory."""

    def __init__(self, graph: Graph, uses_gpus: bool = False) -> None:
        self.graph, self._uses_gpus = graph, uses_gpus
        self.input_count, self.output_count = len(graph.inputs), len(graph.outputs)

    def __call__(self, frame: CallFrame, inputs: Arrays, timings: Timings = None) -> Arrays:
        """Return the graph's outputs. Extra inputs are ignored."""
        raise NotImplementedError

    def _runner(self, node: Node) -> Callable[..., list[Array]]:
        """Return a function from the frame and a node's inputs to its outputs."""
        op, attributes = node._definition, dict(node.attributes)
        if node.graphs:
            attributes["graphs"] = tuple(type(self)(each, self._uses_gpus) for each in node.graphs)
        if self._uses_gpus:
            return self._placed_runner(node, attributes)
        if op.takes_context:
            return functools.partial(op.kernel, **attributes)
        dynamic = self._is_dynamic(node)

        def run(frame: CallFrame, *inputs: Array) -> list[Array]:
            if dynamic:
                frame.check_op(op, inputs, attributes, None)
            return evaluate(op, inputs, attributes)

        return run

    def _placed_runner(self, node: Node, attributes: dict[str, Any]) -> Callable[..., list[Array]]:
        """Like `_runner`, and puts each output on its device."""
        op, dynamic = node._definition, self._is_dynamic(node)
        gpus, size = [*map(gpu_named, node.devices)], sum(spec.nbytes for spec in node.outputs)
        bytes_for_gpus = size - analysis.bytes_in(self.graph, node.edges, None)
        called = find_op(attributes["collective"]) if op is ops.take_part else op
        stays_on_gpu = called.stays_on_gpu or op.name in ops.CONTROL

        def run(frame: CallFrame, *inputs: Array) -> list[Array]:
            if op.takes_context:
                if not stays_on_gpu:
                    placement.check_host_room(frame.host, inputs, bytes_for_gpus)
                return placement.deliver(op.kernel(frame, *inputs, **attributes), gpus)
            if dynamic:
                frame.check_op(op, inputs, attributes, gpus[0])
            if op.name == ops.LOCAL_COLLECTIVE:
                return placement.deliver(op.kernel(*inputs, **attributes), gpus)
            return placement.evaluate(op, inputs, attributes, gpus[0], frame.host, size)

        return run

    def _is_dynamic(self, node: Node) -> bool:
        return not all(spec.known for spec in (*map(self.graph.spec, node.inputs), *node.outputs))


def _located(node: Node, error: Exception) -> Exception:
    """Add the node to an error, unless an inner node or another task has added its own."""
    if node.op in ops.CONTROL | ops.EXCHANGES:
        return error
    return located(error, node.op, node.devices[0], node.site)


class ReferenceEngine(Engine):
    """Interprets the nodes one by one, and checks each result against what was inferred."""

    def __init__(self, graph: Graph, uses_gpus: bool = False) -> None:
        super().__init__(graph, uses_gpus)
        self._runners = {n: self._runner(n) for n in graph.nodes if n.op != ops.input.name}
        self._last_uses = analysis.last_uses(graph)

    def __call__(self, frame: CallFrame, inputs: Arrays, timings: Timings = None) -> Arrays:
        """See `Engine.__call__`."""
        values = {Edge(name): x for name, x in zip(self.graph.inputs, inputs, strict=False)}
        for node, runner in self._runners.items():
            began = time.perf_counter()
            try:
                outputs = runner(frame, *(values[edge] for edge in node.inputs))
                made = [Spec(y.dtype, y.shape) for y in outputs]
                if not validation.all_fit(made, node.outputs):
                    raise InternalError(f"it made ({listing(made)}), not ({listing(node.outputs)})")
            except Exception as error:
                raise _located(node, error) from None
            values.update(zip(node.edges, outputs, strict=True))
            for edge in self._last_uses[node.name]:
                del values[edge]
            if timings is not None:
                timings[node.name] = time.perf_counter() - began
        return [values[edge] for edge in self.graph.outputs]


class TunedEngine(Engine):
    """Keeps values in numbered registers, so that most nodes cost just one NumPy call."""

    def __init__(self, graph: Graph, uses_gpus: bool = False) -> None:
        super().__init__(graph, uses_gpus)
        # Register 0 is the frame, and the inputs come next.
        registers = {Edge(name): register for register, name in enumerate(graph.inputs, 1)}
        self._start: list[Any] = [None] * (1 + len(registers))
        self._instructions: list[tuple[Any, ...]] = []
        last_uses = analysis.last_uses(graph)
        for node in graph.nodes:
            if node.op == ops.input.name:
                continue
            first, sources = len(self._start), [registers[edge] for edge in node.inputs]
            registers.update(zip(node.edges, range(first, first + len(node.outputs)), strict=True))
            if node.op == ops.constant.name:
                self._start.append(node.attributes["value"])
                continue
            self._start += [None] * len(node.outputs)
            freed = [registers[edge] for edge in last_uses[node.name]]
            if (kernel := self._bare_kernel(node)) is None:
                kernel, sources, many = self._runner(node), [0, *sources], True
            else:
                many = node._definition.many_outputs
            outputs = slice(first, len(self._start)) if many else first
            self._instructions.append((kernel, _picker(sources), outputs, freed, node))
        self._outputs = _picker([registers[edge] for edge in graph.outputs])

    def _bare_kernel(self, node: Node) -> Callable[..., Any] | None:
        """Return a function from a node's inputs to its result, if it needs no frame."""
        op = node._definition
        if op.takes_context or self._uses_gpus or self._is_dynamic(node):
            return None
        kernel = functools.partial(op.kernel, **node.attributes) if node.attributes else op.kernel
        # NumPy gives a scalar where there are no axes.
        if all(spec.ndim for spec in node.outputs):
            return kernel
        return None if op.many_outputs else lambda *inputs: np.asarray(kernel(*inputs))

    def __call__(self, frame: CallFrame, inputs: Arrays, timings: Timings = None) -> Arrays:
        """See `Engine.__call__`."""
        values = self._start.copy()
        values[: 1 + self.input_count] = [frame, *inputs[: self.input_count]]
        instructions = self._instructions if timings is None else self._timed(timings)
        for kernel, pick, destination, freed, node in instructions:
            try:
                values[destination] = kernel(*pick(values))
            except Exception as error:
                raise _located(node, error) from None
            for register in freed:
                values[register] = None
        return list(self._outputs(values))

    def _timed(self, timings: dict[str, float]) -> Any:
        for instruction in self._instructions:
            began = time.perf_counter()
            yield instruction
            timings[instruction[-1].name] = time.perf_counter() - began


def _picker(registers: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(registers) > 1:
        return operator.itemgetter(*registers)
    return operator.itemgetter(slice(registers[0], registers[0] + 1) if registers else slice(0))


ENGINES: dict[str, type[Engine]] = {"tuned": TunedEngine, "reference": ReferenceEngine}


def find_engine(name: str) -> type[Engine]:
    """Look an engine up."""
    if not isinstance(name, str) or name not in ENGINES:
        raise InvalidArgumentError(
            f"the engine must be one of {listing(ENGINES)}, not {quoted(name)}"
        )
    return ENGINES[name]
