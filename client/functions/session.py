"""Session: runs any part of a graph."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.functions import stages
from ringleader.client.functions.executable import Executable, Timings
from ringleader.client.functions.replay import replay
from ringleader.client.tensors import nests
from ringleader.client.tensors.operands import snapshot
from ringleader.client.tensors.tensor import Tensor
from ringleader.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
)
from ringleader.core.graphs import analysis, ops, validation
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import rules
from ringleader.core.text import listing, quoted
from ringleader.runtime.engines import find_engine


class Session:
    """Runs a graph on the default context's devices of the same names, or all on one `device`."""

    def __init__(self, graph: Graph, *, device: Any = None, engine: str = "tuned") -> None:
        if not isinstance(graph, Graph):
            raise InvalidTypeError(f"a session takes a Graph, not a {type(graph).__name__}")
        validation.check(graph)
        find_engine(engine)
        find = functools.cache(
            lambda name: placement.place([], str(name) if device is None else device)
        )
        self._graph = graph.replace(nodes=[stages.relocated(node, find) for node in graph.nodes])
        if any(device.custom for node in self._graph for device in node.devices):
            raise InvalidArgumentError("a graph runs on real devices, not on a custom one")
        prepare = functools.partial(_prepare, self._graph, engine)
        self._prepared = functools.lru_cache(maxsize=64)(prepare)

    def run(
        self,
        fetches: Any = None,
        feeds: Mapping[str, Any] | None = None,
        *,
        targets: Iterable[str] = (),
        timings: bool = False,
    ) -> Any:
        """Submit what `fetches` and `targets` need, and return a tensor for each fetch.

        A fetch is a node's name, or "name:1" for a later output, and they may be nested. With none
        and no target, the whole graph runs and gives a list of its outputs. `feeds` gives values to
        inputs, or to any other output. With `timings` it waits, and returns the tensors and a dict
        of each node's seconds.
        """
        graph = self._graph
        targets = [targets] if isinstance(targets, str) else targets
        names = tuple(graph[name].name for name in targets)
        if fetches is None and not names:
            fetches, names = [*map(str, graph.outputs)], tuple(n.name for n in graph if n.stateful)
        wanted = () if fetches is None else tuple(map(self._edge, nests.flatten(fetches)))
        given = {self._edge(name): x for name, x in {**graph.captures, **(feeds or {})}.items()}
        executable, fed = self._prepared(wanted, names, frozenset(given))
        clocks: Timings | None = [] if timings else None
        inputs = [self._value(edge, given[edge]) for edge in fed]
        seen = scope.trace or scope.tapes
        if seen and timings:
            raise FailedPreconditionError("nodes cannot be timed under a tape or in a trace")
        outputs = replay(executable.graph, inputs) if seen else executable.run(inputs, clocks)
        results = None if fetches is None else nests.fill(fetches, map(Tensor, outputs))
        if clocks is None:
            return results
        seconds: dict[str, float] = {}
        for nodes, clock in clocks:
            for name, taken in zip(nodes, clock.read().tolist(), strict=True):
                if name in graph:
                    seconds[name] = max(taken, seconds.get(name, 0.0))
        return results, seconds

    def _edge(self, name: Any) -> Edge:
        if not isinstance(name, str):
            raise InvalidTypeError(f"an output is named by a string, not {quoted(name)}")
        node, _, number = name.rpartition(":")
        edge = Edge(node, int(number)) if node and number.isdecimal() else Edge(name)
        if edge.position >= len(self._graph[edge.node].outputs):
            raise NotFoundError(f"{edge.node} has no output {edge.position}: name it in targets")
        return edge

    def _value(self, edge: Edge, given: Any) -> Value:
        spec, device = self._graph.spec(edge), self._graph.device(edge)
        if self._graph[edge.node].is_variable:
            is_variable = isinstance(given, Tensor) and given._described.is_cell
            if not is_variable or given.device != device:
                raise InvalidArgumentError(f"{edge} must be fed a variable on {device}")
            value: Value = given._described
        elif isinstance(given, Tensor):
            value = given._value
        else:
            rules.require_writable(snapshot(given).dtype, spec.dtype)
            value = LocalValue.of(snapshot(given, spec.dtype))
        if len(value.leaves()) > 1 or not validation.fits(value.settle(), spec):
            raise InvalidArgumentError(f"{edge} must be fed {spec}, not {value.describe()}")
        return value


def _prepare(
    graph: Graph,
    engine: str,
    fetches: tuple[Edge, ...],
    targets: tuple[str, ...],
    fed: frozenset[Edge],
) -> tuple[Executable, list[Edge]]:
    """Return the part of a graph that a run needs, and the edges that its inputs stand for."""
    builder, origins = Builder(graph), {}
    for node in graph.nodes:
        builder.keep(node)
        for edge in fed.intersection(node.edges):
            origins[builder.feed(graph, edge, graph.device(edge))] = edge
    whole = builder.finish(graph.replace(outputs=fetches))
    nodes = analysis.ancestors(whole, [*targets, *(edge.node for edge in whole.outputs)])
    inputs = tuple(node.name for node in nodes if node.op == ops.input.name)
    if missing := [name for name in inputs if name not in origins]:
        raise InvalidArgumentError(f"this run needs {listing(missing)} among its feeds")
    executable = Executable(whole.replace(nodes=nodes, inputs=inputs), engine)
    return executable, [origins[name] for name in inputs]
