"""function: traces a Python function once for each kind of call."""

from __future__ import annotations

import collections
import functools
import inspect
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client import client as clients
from ringleader.client import nests
from ringleader.client.array.creation import asarray
from ringleader.client.functions import tracing, wholes
from ringleader.client.functions.executable import Executable
from ringleader.client.functions.guards.checks import Guards
from ringleader.client.functions.guards.watching import Watcher
from ringleader.client.functions.replay import replay
from ringleader.client.scopes import scope
from ringleader.client.tensor import Tensor
from ringleader.client.values import Value
from ringleader.client.variable import tensor_or_variable
from ringleader.core.arguments import integers
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import FailedPreconditionError, InvalidTypeError
from ringleader.core.graphs import analysis, optimiser
from ringleader.core.graphs.graph import Graph
from ringleader.core.ops import Spec
from ringleader.runtime.engines import find_engine

MAX_TRACES = 64
# Of one kind of call, for other values from outside. A miss checks each, and each holds its arrays.
MAX_VARIANTS = 4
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

    It is traced once for each set of dtypes, shapes, devices, device scope and Python values,
    and again when a value that it read from outside has changed.
    Variables are captured by reference; assignments and collectives always run, in program order.

    `passes` turns some on or off by name. `engine` is "tuned" or "reference". The lengths of every
    tensor argument's `unknown_axes` are left unknown, so that one trace serves them all.
    """
    options: Any = {"passes": passes, "engine": engine, "unknown_axes": unknown_axes}
    return functools.partial(Function, **options) if f is None else Function(f, **options)


class Function:
    """What `function` returns. Call it as you would the original."""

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
        self._traces: collections.OrderedDict[Any, list[_Concrete]] = collections.OrderedDict()
        self._in_progress: set[Any] = set()
        self._methods: dict[int, Function] = {}
        self._count = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submit a call, tracing first if there has been none like it."""
        concrete, values = self._find(args, kwargs)
        return concrete.call(values)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Return the graph, after its passes, that a call with these arguments would run."""
        return self._find(args, kwargs)[0].graph

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """Each object has traces of its own, which go when it does."""
        if instance is None:
            return self
        with self._lock:
            if id(instance) not in self._methods:
                try:
                    held = weakref.ref(instance, functools.partial(self._methods.pop, id(instance)))
                except TypeError:
                    return functools.partial(self, instance)
                self._methods[id(instance)] = self._bound_to(held)
            return _Method(self._methods[id(instance)], instance)

    def _bound_to(self, held: Callable[[], Any]) -> Function:
        method = functools.wraps(self._f)(lambda *args, **kwargs: self._f(held(), *args, **kwargs))
        method.__signature__ = inspect.signature(functools.partial(self._f, None))  # type: ignore[attr-defined]
        return Function(
            method, passes=self._switches, engine=self._engine, unknown_axes=self._unknown_axes
        )

    def _find(self, args: Any, kwargs: Any) -> tuple[_Concrete, list[Value]]:
        values: list[Value] = []
        roots: list[Any] = [self._f, scope.device and scope.device.custom]
        key: Any = (
            clients.current(),
            scope.device,
            scope.policy,
            self._describe((args, kwargs), values, roots),
        )
        with self._lock:
            concrete = self._concrete(key, args, kwargs, values, roots, set())
            # A variable that arrives by two routes must still be one, so it is captured instead.
            routes = collections.Counter(value for value in values if value.is_cell)
            pinned = {
                cell for cell, count in routes.items() if count > 1 or cell in concrete.captured
            }
            if pinned:
                key += tuple(value if value in pinned else None for value in values)
                concrete = self._concrete(key, args, kwargs, values, roots, pinned)
        if scope.trace:
            concrete.guards.pass_on(roots, concrete._traced.result)
        return concrete, [value for value in values if value not in pinned]

    def _concrete(
        self,
        key: Any,
        args: Any,
        kwargs: Any,
        values: list[Value],
        roots: list[Any],
        pinned: set[Value],
    ) -> _Concrete:
        variants = self._traces.get(key, [])
        for concrete in variants:
            if concrete.guards.hold(roots):
                self._traces.move_to_end(key)
                if concrete is not variants[0]:
                    variants.remove(concrete)
                    variants.insert(0, concrete)
                return concrete
        changed = variants[0].guards.changed(roots) if variants else ""
        if key in self._in_progress:
            raise FailedPreconditionError(f"{self._name} calls itself: use rl.while_loop")
        try:
            self._in_progress.add(key)
            concrete = self._trace(args, kwargs, values, roots, pinned)
        finally:
            self._in_progress.remove(key)
        # What it took from an enclosing trace will be gone with that.
        if not any(
            isinstance(x, tracing.TracedValue) for c in concrete.captures for x in c.leaves()
        ):
            self._remember(key, concrete, changed)
        return concrete

    def _describe(self, item: Any, values: list[Value], roots: list[Any]) -> Any:
        """Return all that a trace may depend on in an argument, and collect its tensors.

        Its objects are added to `roots`, since their attributes may change.
        """
        if isinstance(item, _TENSORS):
            value = (item if isinstance(item, Tensor) else asarray(item))._identity
            values.append(value)
            roots.append(value.device and value.device.custom)
            leaves = [(self._spec(x), x.device, x.accesses is None) for x in value.leaves()]
            return value.device, *leaves
        if isinstance(item, Mapping):
            roots += item
            return dict, *((k, type(k), self._describe(x, values, roots)) for k, x in item.items())
        if nests.is_record(item):
            roots.append(type(item))
            fields = nests.fields_of(item).values()
            return type(item), *(self._describe(x, values, roots) for x in fields)
        if isinstance(item, list | tuple):
            roots.append(type(item))
            return type(item), *(self._describe(each, values, roots) for each in item)
        if hasattr(item, "_map_tensors"):
            return type(item), self._describe(nests.flatten(item), values, roots)
        if isinstance(item, float | complex):
            return repr(item), float  # NaN equals nothing, and 0.0 equals -0.0.
        try:
            hash(item)
        except TypeError:
            raise InvalidTypeError(
                f"{self._name} cannot tell one {type(item).__name__} from another, because it is "
                "not hashable: pass tensors, lists, dicts, numbers or frozen objects"
            ) from None
        roots.append(item)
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

    def _trace(
        self, args: Any, kwargs: Any, values: list[Value], roots: list[Any], pinned: set[Value]
    ) -> _Concrete:
        watcher = Watcher(roots)

        def run(*stand_ins: Value) -> Any:
            remaining = iter(stand_ins)
            tensors = (tensor_or_variable(x if x in pinned else next(remaining)) for x in values)
            given = nests.map_leaves(
                lambda x: next(tensors) if isinstance(x, _TENSORS) else x, (args, kwargs)
            )
            return watcher.run(self._f, *given[0], **given[1])

        likes = [x.with_leaves(map(self._like, x.leaves())) for x in values if x not in pinned]
        names = zip(self._argument_names(args, kwargs), values, strict=False)
        traced = tracing.trace(
            self._name, run, likes, names=[n for n, x in names if x not in pinned]
        )
        return _Concrete(
            traced, Guards(watcher, roots), optimiser.chosen(self._switches), self._engine
        )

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

    def _remember(self, key: Any, concrete: _Concrete, changed: str) -> None:
        for stale in [old for old in self._traces if old[0].closed]:
            self._count -= len(self._traces.pop(stale))
        if not concrete.guards.unrepeatable:
            others = [old for old in self._traces.pop(key, []) if not old.guards.have_expired]
            self._traces[key] = [concrete, *others][:MAX_VARIANTS]
        while sum(map(len, self._traces.values())) > MAX_TRACES:
            self._traces.popitem(last=False)
        self._count += 1
        if self._count == _SUSPICIOUS_TRACES:
            cause = concrete.guards.unrepeatable or (changed and f"{changed} changed")
            warnings.warn(
                f"{self._name} has been traced {self._count} times{cause and f', now as {cause}'}, "
                "and retracing is slow: pass numbers that change as tensors, or keep them in "
                "variables, and name lengths that change in unknown_axes",
                RuntimeWarning,
                stacklevel=5,
            )


def call_once(f: Callable[[], Any]) -> Any:
    """Trace and run a function that will not be called again, and so needs no guards."""
    traced = tracing.trace(f.__name__, f, [])
    return _Concrete(traced, Guards(Watcher([]), []), optimiser.chosen({}), "tuned").call([])


class _Method:
    """An object's own function. It keeps the object alive for as long as it is held."""

    def __init__(self, function: Function, instance: Any) -> None:
        self.__self__, self.__doc__ = instance, function.__doc__
        self.__wrapped__, self.trace = function, function.trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class _Concrete:
    """One trace."""

    def __init__(
        self, traced: tracing.Traced, guards: Guards, passes: list[str], engine: str
    ) -> None:
        self.guards = guards
        self.captures, self.captured = traced.captures, set(traced.captures)
        self._traced, self._forms = traced, traced.returned
        self._passes, self._engine = passes, engine
        self._captured_leaves = leaves = [x for value in self.captures for x in value.leaves()]
        names = traced.graph.inputs[len(traced.graph.inputs) - len(leaves) :]
        captures = dict(zip(names, map(tensor_or_variable, leaves), strict=True))
        self.graph = optimiser.optimise(traced.graph, passes).replace(captures=captures)
        read = (name for name, done in analysis.accesses(self.graph).items() if "read" in done)
        self._reads_floats = any(is_inexact(self.graph[name].outputs[0].dtype) for name in read)

    @functools.cached_property
    def _unfused(self) -> Graph:
        """In a bucket, a member that has no gradient would get zeros, and 0 * inf is NaN."""
        return optimiser.optimise(
            self._traced.graph, [p for p in self._passes if p != "fuse_all_reduces"]
        )

    @functools.cached_property
    def _executable(self) -> Executable:
        return Executable(self.graph, self._engine)

    def call(self, arguments: list[Value]) -> Any:
        inputs = [*arguments, *self.captures]
        if scope.trace or (scope.tapes and self._is_watched(inputs)):
            leaves = replay(self._unfused, wholes.take_apart(inputs))
            outputs = iter(wholes.put_together(self._forms, leaves))
        else:
            leaves = [leaf for value in arguments for leaf in value.leaves()]
            made = iter(self._executable.run(leaves + self._captured_leaves))
            outputs = iter([form.with_leaves(made) for form in self._forms])
        return nests.map_leaves(
            lambda x: Tensor(next(outputs)) if isinstance(x, Tensor) else x, self._traced.result
        )

    def _is_watched(self, inputs: Sequence[Value]) -> bool:
        return self._reads_floats or any(x in tape.slots for tape in scope.tapes for x in inputs)
