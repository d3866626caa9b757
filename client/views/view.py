"""View: a base, and the steps from its value to a tensor's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ringleader.client import scopes
from ringleader.client.devices import placement
from ringleader.client.execution.scheduler import side_by_side
from ringleader.client.inference import predict
from ringleader.client.scopes import scope
from ringleader.client.values import BorrowedValue, RemoteValue, Value
from ringleader.client.views import layouts, slicing
from ringleader.client.views.bases import Base
from ringleader.client.views.layouts import Layout
from ringleader.client.views.steps import Step
from ringleader.client.views.writes import Undo, Write
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import InvalidArgumentError, RingleaderError
from ringleader.core.ops import manipulation
from ringleader.core.ops.indexing import getitem, setitem
from ringleader.core.references import has_one_holder

if TYPE_CHECKING:
    from ringleader.client.functions.tracing import Trace

# A view that is not yet derived holds its parent, which may not be either. This bounds the chain.
_MAX_DEFERRED_STEPS = 8


class _Derived:
    """A view's value, and the version of its base and the trace that it was made from."""

    __slots__ = ("trace", "value", "version")

    def __init__(self, value: Value, version: Any, trace: Trace | None) -> None:
        self.value, self.version, self.trace = value, version, trace


class View:
    """With no steps, it is the whole base. Its base and its steps never change.

    It remembers its value as `_derived`, and without one its dtype, shape and device as `_outline`.
    Each holds only for one version of the base. Until it is first derived, `_parent` is the view
    with one step fewer, whose value may be at hand.
    """

    __slots__ = ("_derived", "_layout", "_outline", "_parent", "_trace", "base", "steps")

    def __init__(
        self, base: Base, steps: tuple[Step, ...] = (), layout: Layout | None = None
    ) -> None:
        self.base, self.steps, self._layout, self._trace = base, steps, layout, scope.trace
        self._derived: _Derived | None = None
        self._outline: _Derived | None = None
        self._parent: View | None = None

    @property
    def layout(self) -> Layout:
        """The layout that NumPy's view would have."""
        if self._layout:
            return self._layout
        value = self.base.value
        if isinstance(value, BorrowedValue):
            return Layout.of(value.memory)
        return layouts.packed(value.spec.shape)

    def child(self, step: Step, value: Value | None = None) -> View:
        """Return a view that is one step further, or a copy where NumPy would make one.

        `value` is the step's result, if the caller has it. A worker's is not made until it is read.
        """
        if step.operands or scope.device is not None:
            parent = self.described()
            target = placement.place([parent, *step.operands])
            step = step if target == parent.device else step._replace(device=target)
        base, version = self.base, self.base.version
        if deferred := value is None and base.value.producer is not None and self._can_defer(step):
            value = step.outline(self.described())
        elif value is None:
            value = step.apply(self.read())
        if (layout := step.layout(self.layout, value.spec.shape)) is None:
            return View(Base(step.apply(self.read()) if deferred else value, scope.trace))
        child = View(base, self._steps_with(step), layout)
        if deferred:
            child._outline = _Derived(value, version, None)
            child._parent = self if len(child.steps) > len(self.steps) > 0 else None
        else:
            child._derived = _Derived(value, version, scope.trace)
        return child

    def descendant(self, steps: Sequence[Step], value: Value) -> View:
        """Like `child`, for several steps whose result is at hand."""
        layout: Layout | None = self.layout
        for step in steps:
            layout = None if layout is None else step.layout(layout, value.spec.shape)
        if layout is None:
            return View(Base(value, scope.trace))
        view = View(self.base, (*self.steps, *steps), layout)
        view._derived = _Derived(value, self.base.version, scope.trace)
        return view

    def _steps_with(self, step: Step) -> tuple[Step, ...]:
        """Return the steps and one more, which is valid. Two slices in a row become one."""
        if self.steps and step.op is (last := self.steps[-1]).op is getitem and not step.device:
            before = self.base.value
            for earlier in self.steps[:-1]:
                before = earlier.outline(before)
            key = slicing.joined(before.spec.shape, last.attributes["key"], step.attributes["key"])
            if key is not None:
                return (*self.steps[:-1], last._replace(attributes={"key": key}))
        return (*self.steps, step)

    def _can_defer(self, step: Step) -> bool:
        if scope.tapes or scope.trace or step.device or len(self.steps) >= _MAX_DEFERRED_STEPS:
            return False
        held = self.base.value
        if isinstance(held, RemoteValue):
            return not held.device.client.logs_placement
        return held.failed

    def described(self) -> Value:
        """Return what has the view's dtype, shape and device. Only a custom device's costs ops."""
        base = self.base
        if not self.steps:
            return base.value
        for known in (self._derived, self._outline):
            if known and known.version == base.version and known.trace in (None, scope.trace):
                return known.value
        if any(device and device.custom for device in self._devices()):
            return self.read()
        version, outline = base.version, base.value
        for step in self.steps:
            outline = step.outline(outline)
        self._outline = _Derived(outline, version, None)
        return outline

    def _devices(self) -> Iterator[Any]:
        yield self.base.value.device
        yield from (step.device for step in self.steps)

    def shown(self) -> Value:
        """Like `described`, but with the elements if they can be had without a wait or an error."""
        if self.base.value.array is not None and not self.base.is_variable:
            with contextlib.suppress(RingleaderError), side_by_side(wait=False):
                return self.read()
        return self.described()

    def leads_to(self, other: View, step: Step) -> bool:
        """Whether `other` has just the elements that `step` would give."""
        if other.base is not self.base or not other.layout.writable:
            return False
        step.outline(self.described())  # It raises for a bad index.
        return other.steps == self._steps_with(step)

    def identity(self) -> Value:
        """Return the value by which a tape knows the view."""
        if self.base.is_variable and not self.steps:
            return self.base.value
        if self.base.is_variable and self._derived and not scope.tapes:
            return self._derived.value
        value = self.read()
        if self.base.is_variable and not self._derived:
            self._derived = _Derived(value, self.base.version, scope.trace)
        return value

    def read(self) -> Value:
        """Return the view's present value."""
        if not self.steps:
            return self.base.read()
        if self.base.is_variable:
            return self._read_variable()
        with self.base.lock:
            source, version = self.base.read(), self.base.version
        derived = self._derived
        if derived is None or derived.version != version or not _is_usable(derived, source):
            derived = self._derive(source, version)
        if scope.tapes:
            self._show_tapes(source, derived.value)
        return derived.value

    def fetched(self, deadline: Deadline) -> Value:
        """Return the value for a caller who is about to wait for it, with a timeout of its own."""
        source = self.base.fetched(deadline)
        if not self.steps:
            return source
        # An op on a failed value would store its error in the executor again.
        for operation in source.producers():
            if operation.done:
                operation.wait(deadline)
        with side_by_side(wait=False):
            return self._follow(source)[-1] if self.base.is_variable else self.read()

    def _derive(self, source: Value, version: Any) -> _Derived:
        parent, self._parent = self._parent, None
        # A traced function takes a view from outside as it does any tensor: as a value.
        outside = scope.trace and not self._trace and not source.is_traced
        with scopes.changed(policy="silent", **({"trace": None, "tapes": ()} if outside else {})):
            value = self.steps[-1].apply(parent.read()) if parent else self._follow(source)[-1]
            self._derived = derived = _Derived(value, version, scope.trace)
        return derived

    def _read_variable(self) -> Value:
        """Any thread may change a variable, so only a tape, which must know it again, keeps one."""
        version, derived = self.base.version, self._derived
        if derived and (derived.version, derived.trace) == (version, scope.trace):
            known = [derived.value in tape.slots for tape in scope.tapes]
            if known and all(known):
                return derived.value
        value = self._follow(self.base.read())[-1]
        if scope.tapes:
            self._derived = _Derived(value, version, scope.trace)
        return value

    def _follow(self, source: Value, count: int | None = None) -> list[Value]:
        """Return `source`, and the result of each of the first `count` steps."""
        values = [source]
        for step in self.steps[:count]:
            values.append(step.apply(values[-1]))
        return values

    def _show_tapes(self, source: Value, value: Value) -> None:
        """A tape that tracks the base must track the view, even one that was made before it."""
        if not is_inexact(value.dtype):
            return
        if tapes := tuple(t for t in scope.tapes if source in t.slots and value not in t.slots):
            with scopes.changed(tapes=tapes, policy="silent"):
                again = self._follow(source)[-1]
            for tape in tapes:
                tape.record(manipulation.identity, [again], {}, [value], value.device)

    @property
    def is_last(self) -> bool:
        """Whether this view is all that keeps a base alive, and could do without it."""
        if not (self.steps and has_one_holder(lambda: self.base)) or scope.trace:
            return False
        base = self.base
        borrowed = isinstance(base.value, BorrowedValue)
        return not (base.is_variable or base.undos or base.loans or base.trace or borrowed)

    def rebased(self) -> View:
        """Return the last view of a base as a base of its own, if it has just been read."""
        old, derived = View(self.base, self.steps), self._derived
        if derived is None or derived.version != self.base.version:
            return self

        def derive_again() -> Value | None:
            return None if old.base.value.failed else old._follow(old.base.value)[-1]

        value, base = derived.value, Base(derived.value, None)
        base.replace(value, None if value.is_ready else Undo(value, derive_again))
        return View(base, (), self._layout)

    def write(self, write: Write) -> None:
        """Give the view the result of an op on its value, and the base what follows from that."""
        if not self.layout.writable:
            raise InvalidArgumentError(
                "the tensor is read-only, as a broadcast, a diagonal or a read-only array's memory "
                "is in NumPy: write to xp.asarray(t, copy=True)"
            )
        base = self.base
        with base.lock:
            if not base.is_variable:
                base.read()
            for tape in scope.tapes:
                _keep_tracked(tape.watched_views.pop(base, []))
            base.write(self._through_steps(write) if self.steps else write)

    def _through_steps(self, write: Write) -> Write:
        """Return the write to the base that a write to the view amounts to."""
        if write.op is setitem and len(write.operands) == 1:
            # `view[key] = x` is `base[joined] = x`, which need not read the view at all.
            predict(setitem, [self.described(), *write.operands], write.attributes)
            steps = self._steps_with(Step(getitem, write.attributes))
            if len(steps) == len(self.steps):
                write = write._replace(attributes=steps[-1].attributes)
                return View(self.base, steps[:-1])._through_steps(write) if steps[1:] else write
        inputs = self._follow(self.base.latest(), -1)
        if write.op is manipulation.replace:
            value = write.operands[0]
        else:
            value = self.steps[-1].apply(inputs[-1]) if self.base.is_variable else self.read()
        for step in reversed(self.steps):
            before = inputs.pop()
            write, value = step.inverse(before, write.result(value)), before
        return write


def _keep_tracked(views: Sequence[View]) -> None:
    """Write watched views into their base, so that a tape tracks them past its next write."""
    for view, value in [(view, view.read()) for view in views if view.layout.writable]:
        view.write(Write(manipulation.replace, [value], {}))


def _is_usable(derived: _Derived, source: Value) -> bool:
    """Whether a view's value, whose base has not been written since, may be read here."""
    if derived.trace:
        return derived.trace.active and scope.trace is not None
    if isinstance(source, BorrowedValue):
        return isinstance(derived.value, BorrowedValue)
    return derived.value.array is not None or not derived.value.doomed or source.doomed
