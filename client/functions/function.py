"""function: traces a Python function once for each kind of call."""

from __future__ import annotations

import collections
import functools
import inspect
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import TracedValue
from ringleader.client.dispatch.values import Value
from ringleader.client.functions import tracing
from ringleader.client.functions.aliasing import Aliasing
from ringleader.client.functions.concrete import ConcreteFunction
from ringleader.client.functions.guards.checks import Guards
from ringleader.client.functions.guards.watching import Watcher
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import Tensor, asarray
from ringleader.client.tensors.variable import tensor_or_variable
from ringleader.core import cuda
from ringleader.core.arguments import integers
from ringleader.core.errors import FailedPreconditionError, InvalidTypeError
from ringleader.core.graphs import optimiser
from ringleader.core.graphs.graph import Graph
from ringleader.core.ops import Spec
from ringleader.runtime.engines import find_engine

MAX_TRACES = 64
# Traces for one signature that differ in what they read from outside. A miss checks each.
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


def _is_tensor(item: Any) -> bool:
    return isinstance(item, _TENSORS) or cuda.is_cupy(item)


class _Call:
    """A call's arguments, and what they hold."""

    def __init__(self, arguments: tuple[Any, Any], f: Callable[..., Any]) -> None:
        self.arguments = arguments
        # Its tensors and arrays, and the value of each.
        self.tensors: list[Any] = []
        self.values: list[Value] = []
        # The objects whose attributes the function may read.
        self.roots: list[Any] = [f, scope.device and scope.device.custom]


class _Variant(NamedTuple):
    """A trace, when it may be used, and what must follow each use."""

    concrete: ConcreteFunction
    guards: Guards
    aliasing: Aliasing


class Function:
    """What `function` returns. Call it as you would the original."""

    def __init__(self, f: Callable[..., Any], passes: Any, engine: str, unknown_axes: Any) -> None:
        if not callable(f):
            raise InvalidTypeError(f"function takes a function, not a {type(f).__name__}")
        functools.update_wrapper(self, f, updated=())
        self._f, self._name = f, getattr(f, "__name__", type(f).__name__)
        self._switches, self._engine = {} if passes is None else passes, engine
        optimiser.chosen(self._switches)
        find_engine(engine)
        self._unknown_axes = set(integers(unknown_axes, "unknown_axes"))
        self._lock = threading.RLock()
        self._traces: collections.OrderedDict[Any, list[_Variant]] = collections.OrderedDict()
        self._in_progress: set[Any] = set()
        self._methods: dict[int, Function] = {}
        self._count = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submit a call, tracing first if there has been none like it."""
        call = _Call((args, kwargs), self._f)
        (concrete, guards, aliasing), values = self._find(call)
        outside = functools.partial(guards.objects, call.roots)
        if aliasing.overlaps(call.arguments, call.tensors, concrete, outside):
            return self._f(*args, **kwargs)
        return aliasing.finish(concrete.call(values), call.arguments, call.tensors)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Return the graph, after its passes, that a call with these arguments would run."""
        return self._find(_Call((args, kwargs), self._f))[0].concrete.graph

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
        return Function(method, self._switches, self._engine, self._unknown_axes)

    def _find(self, call: _Call) -> tuple[_Variant, list[Value]]:
        client, values = placement.current_devices().client, call.values
        key: Any = (client, scope.device, scope.policy, self._describe(call.arguments, call))
        with self._lock:
            variant = self._variant(key, call, set())
            # A variable that arrives twice must be one input, so it is captured instead.
            uses = collections.Counter(value for value in values if value.is_cell)
            captured = variant.concrete.captured
            pinned = {cell for cell, count in uses.items() if count > 1 or cell in captured}
            if pinned:
                key += tuple(value if value in pinned else None for value in values)
                variant = self._variant(key, call, pinned)
        if scope.trace:
            variant.guards.pass_on(call.roots, variant.concrete.traced.result)
        return variant, [value for value in values if value not in pinned]

    def _variant(self, key: Any, call: _Call, pinned: set[Value]) -> _Variant:
        variants = self._traces.get(key, [])
        for variant in variants:
            if variant.guards.hold(call.roots):
                self._traces.move_to_end(key)
                if variant is not variants[0]:
                    variants.remove(variant)
                    variants.insert(0, variant)
                return variant
        changed = variants[0].guards.changed(call.roots) if variants else ""
        if key in self._in_progress:
            raise FailedPreconditionError(f"{self._name} calls itself: use rl.while_loop")
        try:
            self._in_progress.add(key)
            variant = self._trace(call, pinned)
        finally:
            self._in_progress.remove(key)
        # A trace that captured values of an enclosing trace cannot be used after that one.
        if not any(value.is_traced for value in variant.concrete.captures):
            self._remember(key, variant, changed)
        return variant

    def _describe(self, item: Any, call: _Call) -> Any:
        """Return all that a trace may depend on in an argument, and add its parts to `call`."""
        if isinstance(item, _TENSORS) or (cuda.is_in_use() and cuda.is_cupy(item)):
            value = (item if isinstance(item, Tensor) else asarray(item))._operand
            call.tensors.append(item)
            call.values.append(value)
            call.roots.append(value.device and value.device.custom)
            leaves = [(self._spec(x), x.device, x.accesses is None) for x in value.leaves()]
            return value.device, value.axis, *leaves
        if isinstance(item, Mapping):
            call.roots += item
            return dict, *((key, type(key), self._describe(x, call)) for key, x in item.items())
        if nests.is_record(item) or isinstance(item, list | tuple):
            call.roots.append(type(item))
            parts = nests.fields_of(item).values() if nests.is_record(item) else item
            return type(item), *(self._describe(part, call) for part in parts)
        if hasattr(item, "_map_tensors"):
            return type(item), self._describe(nests.flatten(item), call)
        if isinstance(item, float | complex):
            return repr(item), float  # NaN equals nothing, and 0.0 equals -0.0.
        try:
            hash(item)
        except TypeError:
            raise InvalidTypeError(
                f"{self._name} cannot tell one {type(item).__name__} from another, because it is "
                "not hashable: pass tensors, lists, dicts, numbers or frozen objects"
            ) from None
        call.roots.append(item)
        return type(item), item

    def _spec(self, leaf: Value) -> Spec:
        if not self._unknown_axes or leaf.accesses is not None:
            return leaf.settle()
        dtype, shape = leaf.spec
        hidden = {i for i in range(len(shape)) if self._unknown_axes & {i, i - len(shape)}}
        if any(n is None for i, n in enumerate(shape) if i not in hidden):
            shape = leaf.settle().shape
        return Spec(dtype, tuple(None if i in hidden else n for i, n in enumerate(shape)))

    def _like(self, leaf: Value) -> Value:
        return TracedValue(self._spec(leaf), leaf.device, is_cell=leaf.accesses is not None)

    def _trace(self, call: _Call, pinned: set[Value]) -> _Variant:
        watcher, aliasing, values = Watcher(call.roots), Aliasing(), call.values

        def run(*placeholders: Value) -> Any:
            unpinned = iter(placeholders)
            tensors = [tensor_or_variable(x if x in pinned else next(unpinned)) for x in values]
            remaining = iter(tensors)
            args, kwargs = nests.map_leaves(
                lambda x: next(remaining) if _is_tensor(x) else x, call.arguments
            )
            return aliasing.observe(
                lambda: watcher.run(self._f, *args, **kwargs), (args, kwargs), tensors
            )

        likes = [x.with_leaves(map(self._like, x.leaves())) for x in values if x not in pinned]
        named = zip(self._argument_names(*call.arguments), values, strict=False)
        names = [name for name, x in named if x not in pinned]
        traced = tracing.trace(self._name, run, likes, names=names, may_write=True)
        concrete = ConcreteFunction(traced, optimiser.chosen(self._switches), self._engine)
        return _Variant(concrete, Guards(watcher, call.roots), aliasing)

    def _argument_names(self, args: Any, kwargs: Any) -> list[str]:
        try:
            parameters = inspect.signature(self._f).parameters.values()
        except (TypeError, ValueError):
            return []
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        named = [*zip(names + ["input"] * len(args), args, strict=False), *kwargs.items()]
        return [name for name, arg in named for x in nests.flatten(arg) if _is_tensor(x)]

    def _remember(self, key: Any, variant: _Variant, changed: str) -> None:
        for stale in [old for old in self._traces if old[0].closed]:
            self._count -= len(self._traces.pop(stale))
        if not variant.guards.unrepeatable:
            others = [old for old in self._traces.pop(key, []) if not old.guards.have_expired]
            self._traces[key] = [variant, *others][:MAX_VARIANTS]
        while sum(map(len, self._traces.values())) > MAX_TRACES:
            self._traces.popitem(last=False)
        self._count += 1
        if self._count == _SUSPICIOUS_TRACES:
            cause = variant.guards.unrepeatable or (changed and f"{changed} changed")
            warnings.warn(
                f"{self._name} has been traced {self._count} times{cause and f', now as {cause}'}, "
                "and retracing is slow: pass numbers that change as tensors, or keep them in "
                "variables, and name lengths that change in unknown_axes",
                RuntimeWarning,
                stacklevel=5,
            )


class _Method:
    """An object's own function. It keeps the object alive for as long as it is held."""

    def __init__(self, function: Function, instance: Any) -> None:
        self.__self__, self.__doc__ = instance, function.__doc__
        self.__wrapped__, self.trace = function, function.trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)
