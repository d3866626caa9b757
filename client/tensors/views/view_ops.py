"""The ops that make views: how NumPy does each, and how a write goes back through it."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import dispatch, recorded
from ringleader.client.dispatch.gpu_values import BorrowedGpuValue
from ringleader.client.dispatch.inference import QUICK_BYTES, predict
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import BorrowedValue, LocalValue, Value
from ringleader.client.tensors.views import layouts
from ringleader.client.tensors.views.layouts import ViewLayout
from ringleader.client.tensors.views.writes import Write
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import Array
from ringleader.core.ops import Dims, OpDef, calculus, elementwise, indexing, linalg, rules
from ringleader.core.ops import manipulation as ops


class ViewOp(NamedTuple):
    """One op on the way from a base to a view. Without a `device` it runs beside its input."""

    op: OpDef
    attributes: Mapping[str, Any]
    # Scalar tensors in an index.
    operands: Sequence[Value] = ()
    device: Device | None = None

    def apply(self, value: Value) -> Value:
        """Submit the op. A view of borrowed memory needs none: it borrows a part."""
        plain = not (self.operands or self.device or scope.trace)
        if plain and self.op is indexing.getitem and (part := _small_part(value, self.attributes)):
            return part
        if isinstance(value, BorrowedValue) and plain:
            predict(self.op, [value], self.attributes)
            with contextlib.suppress(ValueError):  # A reshape may have to copy.
                borrowed = self._borrow_from(value)
                return recorded(self.op, [value], self.attributes, [borrowed], value.device)[0]
        device = self.device
        if device is None and (self.operands or scope.device is not None):
            device = value.device and placement.beside(value)
        return dispatch(self.op, [value, *self.operands], self.attributes, device)[0]

    def _borrow_from(self, whole: BorrowedValue) -> BorrowedValue:
        """Return the view's part of some memory, or raise ValueError if it is not a part."""
        rule, memory = RULES[self.op], whole.memory
        if not isinstance(whole, BorrowedGpuValue):
            return BorrowedValue(rule.view(memory, **self.attributes), whole.device)
        if self.op is not ops.reshape:
            part: GpuArray = rule.view(memory, **self.attributes)
        elif self.layout(ViewLayout(memory.shape, memory.strides, True), ()):
            part = memory.reshape(self.attributes["shape"])  # It cannot be told not to copy.
        else:
            raise ValueError
        if part.size and part.data.mem is not whole.memory.data.mem:
            raise ValueError
        return BorrowedGpuValue(part, whole.device, whole.writable and rule.inverse is not None)

    def outline(self, value: Value) -> Value:
        """Return a value with the result's dtype, shape and device, but no elements."""
        outline = Value()
        (outline.spec,) = predict(self.op, [value, *self.operands], self.attributes).outputs
        outline.device = self.device or value.device
        return outline

    def inverse(self, before: Value, after: Value) -> Write:
        """Return the write to the op's input that would make `after` its output."""
        inverse = RULES[self.op].inverse
        assert inverse is not None
        return inverse(self, before, after)

    def layout(self, before: ViewLayout, shape: Dims) -> ViewLayout | None:
        """Return the layout of the result, which has `shape`, or None if NumPy would copy."""
        return _layout(before, self.op, shape, *self.attributes.items())


@functools.lru_cache(maxsize=4096)
def _layout(
    before: ViewLayout, op: OpDef, shape: Dims, *attributes: tuple[str, Any]
) -> ViewLayout | None:
    rule = RULES[op]
    if op in (elementwise.real, elementwise.imag):
        return before
    if after := before.after(functools.partial(rule.view, **dict(attributes))):
        return after
    # A stand-in for an unknown length may fit neither an index nor a new shape.
    if op is ops.reshape and not before.after(functools.partial(rule.view, shape=-1)):
        return None
    return layouts.packed(shape)._replace(writable=before.writable and bool(rule.inverse))


def _small_part(value: Value, attributes: Mapping[str, Any]) -> Value | None:
    """Slice a local array here and now, unless a tape or a log must see an op."""
    if value.array is None or not value.device or scope.tapes or value.device.client.logs_placement:
        return None
    try:
        part = _index(value.array, key=attributes["key"])
    except (IndexError, ValueError):
        return None  # The op's rule gives a better error.
    return LocalValue.of(part.copy(), value.device) if part.nbytes <= QUICK_BYTES else None


def _index(array: Array, *, key: indexing.Key) -> Array:
    part: Array = array[_numpy_index(key)]
    return part


@functools.lru_cache(maxsize=1024)
def _numpy_index(key: indexing.Key) -> tuple[Any, ...]:
    index = indexing.numpy_index(key, [0] * key.count(indexing.TENSOR))
    # Without an ellipsis, NumPy would copy a single element.
    return index if indexing.ELLIPSIS in key else (*index, ...)


def _in_place_of(before: Value, op: OpDef, *inputs: Value, **attributes: Any) -> Write:
    device = before.device and placement.beside(before)
    return Write(ops.replace, dispatch(op, inputs, attributes, device), {})


def _reshape_back(view_op: ViewOp, before: Value, after: Value) -> Write:
    if before.spec.known:
        return _in_place_of(before, ops.reshape, after, shape=before.spec.shape)
    return _in_place_of(before, calculus.reshape_like, after, before)


def _permute_back(view_op: ViewOp, before: Value, after: Value) -> Write:
    axes = rules.axes_of(before.spec.ndim, view_op.attributes["axes"])
    return _in_place_of(before, ops.permute_dims, after, axes=tuple(np.argsort(axes).tolist()))


def _set_by(op: OpDef) -> Callable[[ViewOp, Value, Value], Write]:
    return lambda view_op, before, after: Write(op, [after, *view_op.operands], view_op.attributes)


class Rule(NamedTuple):
    """How NumPy makes a view, and how a write goes back through it."""

    view: Callable[..., Array]
    # None if the view is read-only.
    inverse: Callable[[ViewOp, Value, Value], Write] | None


RULES = {
    indexing.getitem: Rule(_index, _set_by(indexing.setitem)),
    ops.identity: Rule(lambda x: x, lambda _, old, new: _in_place_of(old, ops.identity, new)),
    ops.reshape: Rule(functools.partial(np.reshape, copy=False), _reshape_back),
    ops.expand_dims: Rule(np.expand_dims, _reshape_back),
    ops.squeeze: Rule(np.squeeze, _reshape_back),
    ops.permute_dims: Rule(np.transpose, _permute_back),
    ops.broadcast_to: Rule(np.broadcast_to, None),
    linalg.diagonal: Rule(
        lambda x, offset: x.diagonal(rules.near_diagonal(x, offset), -2, -1), None
    ),
    elementwise.real: Rule(np.real, _set_by(elementwise.set_real)),
    elementwise.imag: Rule(np.imag, _set_by(elementwise.set_imag)),
}
