"""ConcreteFunction: one trace of a function, ready to be called."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution import ordering
from ringleader.client.functions import packing, tracing
from ringleader.client.functions.executable import Executable
from ringleader.client.functions.replay import replay
from ringleader.client.tensors import exports, nests
from ringleader.client.tensors.tensor import Tensor
from ringleader.client.tensors.variable import tensor_or_variable
from ringleader.core import cuda
from ringleader.core.dtypes import is_inexact
from ringleader.core.graphs import analysis, optimiser
from ringleader.core.graphs.graph import Graph


class ConcreteFunction:
    """Optimises the trace's graph, and submits it."""

    def __init__(self, traced: tracing.Traced, passes: list[str], engine: str) -> None:
        self.captures, self.captured = traced.captures, set(traced.captures)
        self.traced, self._forms = traced, traced.returned
        self._passes, self._engine = passes, engine
        self._captured_leaves = leaves = [x for value in self.captures for x in value.leaves()]
        names = traced.graph.inputs[len(traced.graph.inputs) - len(leaves) :]
        captures = dict(zip(names, map(tensor_or_variable, leaves), strict=True))
        self.graph = optimiser.optimise(traced.graph, passes).replace(captures=captures)
        accesses = analysis.accesses(self.graph)
        self.assigns = any(done.intersection(ordering.WRITES) for done in accesses.values())
        read = (name for name, done in accesses.items() if "read" in done)
        self._reads_floats = any(is_inexact(self.graph[name].outputs[0].dtype) for name in read)

    @functools.cached_property
    def _unfused(self) -> Graph:
        """For tapes: a fused all-reduce gives unused inputs zero gradients, and 0 * inf is NaN."""
        passes = [name for name in self._passes if name != "fuse_all_reduces"]
        return optimiser.optimise(self.traced.graph, passes)

    @functools.cached_property
    def _executable(self) -> Executable:
        return Executable(self.graph, self._engine)

    def call(self, arguments: list[Value]) -> Any:
        """Submit the graph, and return what the function did with its tensors replaced."""
        for value, line in self.traced.exported.items():
            exports.check_untracked(value, line)
        inputs = [*arguments, *self.captures]
        if scope.trace or (scope.tapes and self._is_watched(inputs)):
            leaves = replay(self._unfused, packing.unpack(inputs))
            outputs = iter(packing.pack(self._forms, leaves))
        else:
            leaves = [leaf for value in arguments for leaf in value.leaves()]
            made = iter(self._executable.run(leaves + self._captured_leaves))
            outputs = iter([form.with_leaves(made) for form in self._forms])

        def fresh(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return Tensor(next(outputs))
            return leaf.copy() if cuda.is_array(leaf) else leaf

        return nests.map_leaves(fresh, self.traced.result)

    def _is_watched(self, inputs: Sequence[Value]) -> bool:
        return self._reads_floats or any(x in tape.tracked for tape in scope.tapes for x in inputs)


def call_once(name: str, f: Callable[[], Any]) -> Any:
    """Trace and run a function that will not be called again, and so needs no guards."""
    return ConcreteFunction(tracing.trace(name, f, []), optimiser.chosen({}), "tuned").call([])
