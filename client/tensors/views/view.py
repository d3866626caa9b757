"""View: a base, and the view ops (slices, reshapes, transposes) that lead to a tensor's value.

A write through a view gives the base a new value, by the inverse ops, and each view is derived
again when it is next read. Submitted ops and tapes hold values, so no write can reach them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.inference import predict
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import Trace
from ringleader.client.dispatch.values import BorrowedValue, RemoteValue, Value
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.tensors.views import layouts, slicing
from ringleader.client.tensors.views.base_value import Base
from ringleader.client.tensors.views.layouts import ViewLayout
from ringleader.client.tensors.views.view_ops import ViewOp
from ringleader.client.tensors.views.writes import Undo, Write
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import manipulation, variables
from ringleader.core.ops.indexing import Key, getitem, setitem
from ringleader.core.references import has_one_holder

# A view that is not yet derived holds its parent, which may not be either. This bounds the chain.
_MAX_DEFERRED_OPS = 8


@dataclasses.dataclass(slots=True)
class _Derived:
    """A view's value, and the version of its base and the trace that it was made from."""

    value: Value
    version: Any
    trace: Trace | None


class View:
    """A view with no `ops` is the whole base. `base` and `ops` never change.

    It remembers its value as `_derived`, and without one its dtype, shape and device as `_outline`.
    Each holds only for one version of the base. Until it is first derived, `_parent` is the view
    with one op fewer, whose value may be at hand.
    """

    __slots__ = ("_derived", "_layout", "_outline", "_parent", "_trace", "base", "ops")

    def __init__(
        self, base: Base, ops: tuple[ViewOp, ...] = (), layout: ViewLayout | None = None
    ) -> None:
        self.base, self.ops, self._layout, self._trace = base, ops, layout, scope.trace
        self._derived: _Derived | None = None
        self._outline: _Derived | None = None
        self._parent: View | None = None

    @property
    def layout(self) -> ViewLayout:
        """The layout that NumPy's view would have."""
        if self._layout:
            return self._layout
        value = self.base.value
        if isinstance(value, BorrowedValue):
            return ViewLayout(value.memory.shape, value.memory.strides, value.writable)
        return layouts.packed(value.spec.shape)

    def child(self, view_op: ViewOp, value: Value | None = None) -> View:
        """Return a view that is one op further, or a copy where NumPy would make one.

        `value` is the op's result, if the caller has it. A worker's is not made until it is read.
        """
        if view_op.operands or scope.device is not None:
            parent = self.described()
            target = placement.place([parent, *view_op.operands])
            view_op = view_op if target == parent.device else view_op._replace(device=target)
        base, version = self.base, self.base.version
        deferred = value is None and base.value.producer is not None and self._can_defer(view_op)
        if deferred:
            value = view_op.outline(self.described())
        elif value is None:
            value = view_op.apply(self.read())
        if (layout := view_op.layout(self.layout, value.spec.shape)) is None:
            return View(Base(view_op.apply(self.read()) if deferred else value, scope.trace))
        child = View(base, self._ops_with(view_op), layout)
        if deferred:
            child._outline = _Derived(value, version, None)
            child._parent = self if len(child.ops) > len(self.ops) > 0 else None
        else:
            child._derived = _Derived(value, version, scope.trace)
        return child

    def descendant(self, ops: Sequence[ViewOp], value: Value) -> View:
        """Like `child`, for several ops whose result is at hand."""
        layout: ViewLayout | None = self.layout
        for view_op in ops:
            layout = None if layout is None else view_op.layout(layout, value.spec.shape)
        if layout is None:
            return View(Base(value, scope.trace))
        view = View(self.base, (*self.ops, *ops), layout)
        view._derived = _Derived(value, self.base.version, scope.trace)
        return view

    def _ops_with(self, view_op: ViewOp) -> tuple[ViewOp, ...]:
        """Return the ops and one more, which must be valid. Two slices in a row become one."""
        if self.ops and view_op.op is (last := self.ops[-1]).op is getitem and not view_op.device:
            before = self.base.value
            for earlier in self.ops[:-1]:
                before = earlier.outline(before)
            keys = last.attributes["key"], view_op.attributes["key"]
            key = slicing.joined(before.spec.shape, *keys)
            if key is not None:
                return (*self.ops[:-1], last._replace(attributes={"key": key}))
        return (*self.ops, view_op)

    def _can_defer(self, view_op: ViewOp) -> bool:
        if scope.tapes or scope.trace or view_op.device or len(self.ops) >= _MAX_DEFERRED_OPS:
            return False
        held = self.base.value
        if isinstance(held, RemoteValue):
            return not held.device.client.logs_placement
        return held.failed

    def described(self) -> Value:
        """Return a value with the view's dtype, shape and device. Only custom devices run ops."""
        base = self.base
        if not self.ops:
            return base.value
        for known in (self._derived, self._outline):
            if known and known.version == base.version and known.trace in (None, scope.trace):
                return known.value
        if any(d and d.custom for d in (base.value.device, *(op.device for op in self.ops))):
            return self.read()
        version, outline = base.version, base.value
        for view_op in self.ops:
            outline = view_op.outline(outline)
        self._outline = _Derived(outline, version, None)
        return outline

    def leads_to(self, other: View, view_op: ViewOp) -> bool:
        """Whether `other` has just the elements that `view_op` would give."""
        if other.base is not self.base or not other.layout.writable:
            return False
        view_op.outline(self.described())  # It raises for a bad index.
        return other.ops == self._ops_with(view_op)

    def identity(self) -> Value:
        """Return the value by which a tape knows the view."""
        if self.base.is_variable and not self.ops:
            return self.base.value
        if self.base.is_variable and self._derived and not scope.tapes:
            return self._derived.value
        value = self.read()
        if self.base.is_variable and not self._derived:
            self._derived = _Derived(value, self.base.version, scope.trace)
        return value

    def read(self) -> Value:
        """Return the view's present value."""
        if not self.ops:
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
        if not self.ops:
            return source
        # An op on a failed value would store its error in the executor again.
        for operation in source.producers():
            if operation.done:
                operation.wait(deadline)
        with defer_waits(wait=False):
            return self._follow(source)[-1] if self.base.is_variable else self.read()

    def _derive(self, source: Value, version: Any) -> _Derived:
        parent, self._parent = self._parent, None
        # A traced function takes a view from outside as it does any tensor: as a value.
        outside = scope.trace and not self._trace and not source.is_traced
        with scope.changed(policy="silent", **({"trace": None, "tapes": ()} if outside else {})):
            value = self.ops[-1].apply(parent.read()) if parent else self._follow(source)[-1]
            self._derived = derived = _Derived(value, version, scope.trace)
        return derived

    def _read_variable(self) -> Value:
        """Derive afresh, as any thread may have written, unless tapes track the last result."""
        version, derived = self.base.version, self._derived
        if derived and (derived.version, derived.trace) == (version, scope.trace):
            known = [derived.value in tape.tracked for tape in scope.tapes]
            if known and all(known):
                return derived.value
        value = self._follow(self.base.read())[-1]
        if scope.tapes:
            self._derived = _Derived(value, version, scope.trace)
        return value

    def _follow(self, source: Value, count: int | None = None) -> list[Value]:
        """Return `source`, and the result of each of the first `count` ops."""
        values = [source]
        for view_op in self.ops[:count]:
            values.append(view_op.apply(values[-1]))
        return values

    def _show_tapes(self, source: Value, value: Value) -> None:
        """A tape that tracks the base must track the view, even one that was made before it."""
        if not is_inexact(value.dtype):
            return
        if tapes := tuple(t for t in scope.tapes if source in t.tracked and value not in t.tracked):
            with scope.changed(tapes=tapes, policy="silent"):
                again = self._follow(source)[-1]
            for tape in tapes:
                tape.record(manipulation.identity, [again], {}, [value], value.device)

    @property
    def is_last(self) -> bool:
        """Whether this view is all that keeps a base alive, and could do without it."""
        if not (self.ops and has_one_holder(lambda: self.base)) or scope.trace:
            return False
        base = self.base
        borrowed = isinstance(base.value, BorrowedValue)
        return not (base.is_variable or base.undos or base.exports or base.trace or borrowed)

    def rebased(self) -> View:
        """Return the last view of a base as a base of its own, if it has just been read."""
        old, derived = View(self.base, self.ops), self._derived
        if derived is None or derived.version != self.base.version:
            return self

        def derive_again() -> Value | None:
            return None if old.base.value.failed else old._follow(old.base.value)[-1]

        value, base = derived.value, Base(derived.value, None)
        base.replace(value, None if value.is_ready else Undo(value, derive_again))
        return View(base, (), self._layout)

    def assign(self, value: Value) -> None:
        """Give the view another value."""
        self.write(Write(manipulation.replace, [value], {}))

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
                # Watched views go into their base first, so that the tape tracks them from there.
                for view, value in [(v, v.read()) for v in tape.watched_views.pop(base, ())]:
                    view.assign(value)
            if (key := self._key_in_cell()) is None or write.op is manipulation.replace:
                base.write(self._through_ops(write) if self.ops else write)
            else:
                # One op, so that other clients' writes to a published variable are not lost.
                call = {"key": key, "op": write.op.name, "options": (*write.attributes.items(),)}
                dispatch(variables.apply, [base.value, *write.operands], call)

    def _key_in_cell(self) -> Key | None:
        """Return the view's index, if it is all or a slice of a real or a sharded variable."""
        cell = self.base.value
        if not self.base.is_variable or (cell.device.custom and not cell.is_sharded):
            return None
        if not self.ops:
            return ()
        (first, *others) = self.ops
        is_slice = first.op is getitem and not (first.operands or others)
        return first.attributes["key"] if is_slice else None

    def _through_ops(self, write: Write) -> Write:
        """Return the write to the base that a write to the view amounts to."""
        if write.op is setitem and len(write.operands) == 1:
            # `view[key] = x` is `base[joined] = x`, which need not read the view at all.
            predict(setitem, [self.described(), *write.operands], write.attributes)
            ops = self._ops_with(ViewOp(getitem, write.attributes))
            if len(ops) == len(self.ops):
                write = write._replace(attributes=ops[-1].attributes)
                return View(self.base, ops[:-1])._through_ops(write) if ops[1:] else write
        inputs = self._follow(self.base.latest(), -1)
        if write.op is manipulation.replace:
            value = write.operands[0]
        else:
            value = self.ops[-1].apply(inputs[-1]) if self.base.is_variable else self.read()
        for view_op in reversed(self.ops):
            before = inputs.pop()
            write, value = view_op.inverse(before, write.result(value)), before
        return write


def _is_usable(derived: _Derived, source: Value) -> bool:
    """Whether a view's value, whose base has not been written since, may be read here."""
    if derived.trace:
        return derived.trace.active and scope.trace is not None
    if isinstance(source, BorrowedValue):
        return isinstance(derived.value, BorrowedValue)
    return derived.value.array is not None or not derived.value.doomed or source.doomed
