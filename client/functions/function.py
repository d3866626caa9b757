"""function: traces a Python function once for each kind of call."""

from __future__ import annotations

import collections
import functools
import inspect
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client import client as clients
from ringleader.client import nests
from ringleader.client.array.arguments import integers
from ringleader.client.array.creation import asarray
from ringleader.client.functions import tracing, wholes
from ringleader.client.functions.executable import Executable
from ringleader.client.functions.replay import replay
from ringleader.client.scopes import scope
from ringleader.client.tensor import Tensor
from ringleader.client.values import Value
from ringleader.client.variable import tensor_or_variable
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import FailedPreconditionError, InvalidTypeError
from ringleader.core.graphs import analysis, optimiser
from ringleader.core.graphs.graph import Graph
from ringleader.core.ops import Spec
from ringleader.runtime.engines import find_engine

MAX_TRACES = 64
_SUSPICIOUS_TRACES = 8
_TENSORS = (Tensor, np.ndarray, np.generic)


def function(
    f: Callable[..., Any] | None = None,
    /,
    *,
    passes: Mapping[str, bool] | None = None,
    engine: str = "tuned",
    unknown_axes: Iterable[int] = (),
) -> Any:
    """Decorate a function so that it is traced to a graph, and each call is one op on each task.

    It is traced once for each set of dtypes, shapes, devices, device scope and Python values.
    Variables are captured by reference; assignments and collectives always run, in program order.

    `passes` turns some on or off by name. `engine` is "tuned" or "reference". The lengths of every
    tensor argument's `unknown_axes` are left unknown, so that one trace serves them all.
    """
    options: Any = {"passes": passes, "engine": engine, "unknown_axes": unknown_axes}
    return functools.partial(Function, **options) if f is None else Function(f, **options)


class Function:
    """What `function` returns."""

    def __init__(
        self,
        f: Callable[..., Any],
        *,
        passes: Mapping[str, bool] | None = None,
        engine: str = "tuned",
        unknown_axes: Iterable[int] = (),
    ) -> None:
        if not callable(f):
            raise InvalidTypeError(f"function takes a function, not a {type(f).__name__}")
        functools.update_wrapper(self, f, updated=())
        self._f, self._name = f, getattr(f, "__name__", type(f).__name__)
        self._switches, self._engine = {} if passes is None else passes, engine
        optimiser.chosen(self._switches)
        find_engine(engine)
        self._unknown_axes = integers(unknown_axes, "unknown_axes")
        self._lock = threading.RLock()
        self._traces: collections.OrderedDict[Any, _Concrete] = collections.OrderedDict()
        self._in_progress: set[Any] = set()
        self._count = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submit a call, tracing first if there has been none like it."""
        concrete, values = self._find(args, kwargs)
        return concrete.call(values)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Return the graph, after its passes, that a call with these arguments would run."""
        return self._find(args, kwargs)[0].graph

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def _find(self, args: Any, kwargs: Any) -> tuple[_Concrete, list[Value]]:
        values: list[Value] = []
        key = (
            self._describe((args, kwargs), values),
            clients.current(),
            scope.device,
            scope.policy,
        )
        with self._lock:
            if concrete := self._traces.get(key):
                self._traces.move_to_end(key)
                return concrete, values
            if key in self._in_progress:
                raise FailedPreconditionError(f"{self._name} calls itself: use rl.while_loop")
            try:
                self._in_progress.add(key)
                concrete = self._trace(args, kwargs, values)
            finally:
                self._in_progress.remove(key)
            # What it took from an enclosing trace will be gone with that.
            if not any(
                isinstance(x, tracing.TracedValue) for c in concrete.captures for x in c.leaves()
            ):
                self._remember(key, concrete)
        return concrete, values

    def _describe(self, item: Any, values: list[Value]) -> Any:
        """Return all that a trace may depend on in an argument, and collect its tensors."""
        if isinstance(item, _TENSORS):
            value = (item if isinstance(item, Tensor) else asarray(item))._described
            values.append(value)
            leaves = [(self._spec(x), x.device, x.accesses is None) for x in value.leaves()]
            return value.device, *leaves
        if isinstance(item, Mapping):
            return dict, *((key, self._describe(each, values)) for key, each in item.items())
        if isinstance(item, list | tuple):
            return type(item), *(self._describe(each, values) for each in item)
        if hasattr(item, "_map_tensors"):
            return type(item), self._describe(nests.flatten(item), values)
        if isinstance(item, float | complex):
            return repr(item), float  # NaN equals nothing, and 0.0 equals -0.0.
        try:
            hash(item)
        except TypeError:
            raise InvalidTypeError(
                f"{self._name} cannot tell one {type(item).__name__} from another, because it is "
                "not hashable: pass tensors, lists, dicts, numbers or frozen objects"
            ) from None
        return type(item), item

    def _spec(self, leaf: Value) -> Spec:
        if not self._unknown_axes or leaf.accesses is not None:
            return leaf.settle()
        dtype, shape = leaf.spec
        hidden = {
            axis % len(shape) for axis in self._unknown_axes if -len(shape) <= axis < len(shape)
        }
        if any(n is None for i, n in enumerate(shape) if i not in hidden):
            shape = leaf.settle().shape
        return Spec(dtype, tuple(None if i in hidden else n for i, n in enumerate(shape)))

    def _like(self, leaf: Value) -> Value:
        like = tracing.TracedValue(self._spec(leaf), leaf.device)
        like.accesses = leaf.accesses
        return like

    def _trace(self, args: Any, kwargs: Any, values: Sequence[Value]) -> _Concrete:
        def run(*stand_ins: Value) -> Any:
            remaining = map(tensor_or_variable, stand_ins)
            given = nests.map_leaves(
                lambda x: next(remaining) if isinstance(x, _TENSORS) else x, (args, kwargs)
            )
            return self._f(*given[0], **given[1])

        likes = [value.with_leaves(map(self._like, value.leaves())) for value in values]
        traced = tracing.trace(self._name, run, likes, names=self._argument_names(args, kwargs))
        graph = optimiser.optimise(traced.graph, optimiser.chosen(self._switches))
        return _Concrete(traced._replace(graph=graph), self._engine)

    def _argument_names(self, args: Any, kwargs: Any) -> list[str]:
        try:
            parameters = inspect.signature(self._f).parameters.values()
        except (TypeError, ValueError):
            return []
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        named = [*zip(names + ["input"] * len(args), args, strict=False), *kwargs.items()]
        return [name for name, arg in named for x in nests.flatten(arg) if isinstance(x, _TENSORS)]

    def _remember(self, key: Any, concrete: _Concrete) -> None:
        for stale in [old for old in self._traces if old[1].closed]:
            del self._traces[stale]
            self._count -= 1
        self._traces[key] = concrete
        if len(self._traces) > MAX_TRACES:
            self._traces.popitem(last=False)
        self._count += 1
        if self._count == _SUSPICIOUS_TRACES:
            warnings.warn(
                f"{self._name} has been traced {self._count} times, and retracing is slow: pass "
                "numbers that change as tensors, and name lengths that change in unknown_axes",
                RuntimeWarning,
                stacklevel=4,
            )


class _Method:
    """A function as an attribute of an object, which is then a Python value like any other."""

    def __init__(self, function: Function, instance: Any) -> None:
        self._call = types.MethodType(function, instance)
        self.trace = types.MethodType(function.trace, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


class _Concrete:
    """One trace."""

    def __init__(self, traced: tracing.Traced, engine: str) -> None:
        self.captures, self._result, self._forms = traced.captures, traced.result, traced.returned
        self._engine = engine
        self._captured_leaves = leaves = [x for value in self.captures for x in value.leaves()]
        names = traced.graph.inputs[len(traced.graph.inputs) - len(leaves) :]
        self.graph = traced.graph.replace(
            captures=dict(zip(names, map(tensor_or_variable, leaves), strict=True))
        )
        read = (name for name, done in analysis.accesses(self.graph).items() if "read" in done)
        self._reads_floats = any(is_inexact(self.graph[name].outputs[0].dtype) for name in read)

    @functools.cached_property
    def _executable(self) -> Executable:
        return Executable(self.graph, self._engine)

    def call(self, arguments: list[Value]) -> Any:
        inputs = [*arguments, *self.captures]
        if scope.trace or (scope.tapes and self._is_watched(inputs)):
            leaves = replay(self.graph, wholes.take_apart(inputs))
            outputs = iter(wholes.put_together(self._forms, leaves))
        else:
            leaves = [leaf for value in arguments for leaf in value.leaves()]
            made = iter(self._executable.run(leaves + self._captured_leaves))
            outputs = iter([form.with_leaves(made) for form in self._forms])
        return nests.map_leaves(
            lambda x: Tensor(next(outputs)) if isinstance(x, Tensor) else x, self._result
        )

    def _is_watched(self, inputs: Sequence[Value]) -> bool:
        return self._reads_floats or any(x in tape.slots for tape in scope.tapes for x in inputs)
