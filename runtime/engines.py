"""The engines, which turn a graph into a program: `program(frame, inputs)` gives its outputs."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.errors import InternalError, InvalidArgumentError
from ringleader.core.graphs import analysis, ops, validation
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.core.ops import Spec
from ringleader.core.text import listing, quoted
from ringleader.runtime.execution import evaluate, located

if TYPE_CHECKING:
    from ringleader.runtime.frame import Frame


class Program:
    """The base of an engine. `timings`, if given, gets each node's seconds by its name."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.input_count, self.output_count = len(graph.inputs), len(graph.outputs)

    def __call__(
        self, frame: Frame, inputs: Sequence[Array], timings: dict[str, float] | None = None
    ) -> list[Array]:
        """Run the graph on the first so many of `inputs`."""
        raise NotImplementedError

    def _runner(self, node: Node) -> Callable[..., list[Array]]:
        """Return a function from the frame and a node's inputs to its outputs."""
        op, attributes = node._definition, dict(node.attributes)
        if node.graphs:
            attributes["graphs"] = tuple(map(type(self), node.graphs))
        if op.takes_context:
            return functools.partial(op.kernel, **attributes)
        dynamic = not all(
            spec.known for spec in (*map(self.graph.spec, node.inputs), *node.outputs)
        )

        def run(frame: Frame, *inputs: Array) -> list[Array]:
            if dynamic:
                frame.admit(op, inputs, attributes)
            return evaluate(op, inputs, attributes)

        return run


def _at(node: Node, error: Exception) -> Exception:
    """A node that exchanges or holds other nodes passes on a cause that is worded already."""
    return (
        error
        if node.op in ops.CONTROL | ops.EXCHANGES
        else located(error, node.op, node.devices[0], node.site)
    )


class Reference(Program):
    """Interprets the nodes one by one, and checks each result against what was inferred."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._runners = {n: self._runner(n) for n in graph.nodes if n.op != ops.input.name}
        self._last_uses = analysis.last_uses(graph)

    def __call__(
        self, frame: Frame, inputs: Sequence[Array], timings: dict[str, float] | None = None
    ) -> list[Array]:
        """See `Program.__call__`."""
        values = {Edge(name): x for name, x in zip(self.graph.inputs, inputs, strict=False)}
        for node, runner in self._runners.items():
            began = time.perf_counter()
            try:
                outputs = runner(frame, *(values[edge] for edge in node.inputs))
                made = [Spec(y.dtype, y.shape) for y in outputs]
                if len(made) != len(node.outputs) or not all(
                    map(validation.fits, made, node.outputs)
                ):
                    raise InternalError(f"it made ({listing(made)}), not ({listing(node.outputs)})")
            except Exception as error:
                raise _at(node, error) from None
            values.update(zip(node.edges, outputs, strict=True))
            for edge in self._last_uses[node.name]:
                del values[edge]
            if timings is not None:
                timings[node.name] = time.perf_counter() - began
        return [values[edge] for edge in self.graph.outputs]


class Tuned(Program):
    """Decides everything once: values sit in numbered slots, and most steps are one NumPy call."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        # Slot 0 is the frame, and the inputs come next.
        slots = {Edge(name): slot for slot, name in enumerate(graph.inputs, 1)}
        self._start: list[Any] = [None] * (1 + len(slots))
        self._steps: list[tuple[Any, ...]] = []
        last_uses = analysis.last_uses(graph)
        for node in graph.nodes:
            if node.op == ops.input.name:
                continue
            first, sources = len(self._start), [slots[edge] for edge in node.inputs]
            slots.update(zip(node.edges, range(first, first + len(node.outputs)), strict=True))
            if node.op == ops.constant.name:
                self._start.append(node.attributes["value"])
                continue
            self._start += [None] * len(node.outputs)
            freed = [slots[edge] for edge in last_uses[node.name]]
            outputs = slice(first, len(self._start)) if node._definition.many_outputs else first
            if kernel := self._bare_kernel(node):
                self._steps.append((kernel, _picker(sources), outputs, freed, node))
            else:
                outputs = slice(first, len(self._start))
                self._steps.append(
                    (self._runner(node), _picker([0, *sources]), outputs, freed, node)
                )
        self._outputs = _picker([slots[edge] for edge in graph.outputs])

    def _bare_kernel(self, node: Node) -> Callable[..., Array] | None:
        """Return a function from a node's inputs to its result, if it needs no frame."""
        op = node._definition
        specs = (*map(self.graph.spec, node.inputs), *node.outputs)
        if op.takes_context or not all(spec.known for spec in specs):
            return None
        kernel = functools.partial(op.kernel, **node.attributes) if node.attributes else op.kernel
        # NumPy gives a scalar where there are no axes.
        if all(spec.ndim for spec in node.outputs):
            return kernel
        return None if op.many_outputs else lambda *inputs: np.asarray(kernel(*inputs))

    def __call__(
        self, frame: Frame, inputs: Sequence[Array], timings: dict[str, float] | None = None
    ) -> list[Array]:
        """See `Program.__call__`."""
        values = self._start.copy()
        values[: 1 + self.input_count] = [frame, *inputs[: self.input_count]]
        steps = self._steps if timings is None else self._timed(timings)
        for kernel, pick, destination, freed, node in steps:
            try:
                values[destination] = kernel(*pick(values))
            except Exception as error:
                raise _at(node, error) from None
            for slot in freed:
                values[slot] = None
        return list(self._outputs(values))

    def _timed(self, timings: dict[str, float]) -> Any:
        for step in self._steps:
            began = time.perf_counter()
            yield step
            timings[step[-1].name] = time.perf_counter() - began


def _picker(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


ENGINES: dict[str, type[Program]] = {"tuned": Tuned, "reference": Reference}


def find_engine(name: str) -> type[Program]:
    """Look an engine up."""
    if not isinstance(name, str) or name not in ENGINES:
        raise InvalidArgumentError(
            f"the engine must be one of {listing(ENGINES)}, not {quoted(name)}"
        )
    return ENGINES[name]
