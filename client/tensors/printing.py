"""A tensor as text. Only the elements that NumPy would show are fetched, and nothing is raised."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ringleader.client.dispatch import dispatcher, placement
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import BorrowedValue, LocalValue, RemoteValue, Value
from ringleader.client.execution.operation import FOREVER
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.tensors.tensor_state import TensorState
from ringleader.client.tensors.views import layouts, view_ops
from ringleader.client.tensors.views.view import View
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array, Shape
from ringleader.core.ops import elementwise, indexing

# Debuggers, loggers and error messages call `repr`, and must not hang on an op that never ends.
_REPR_SECONDS = 2.0
# Its elements take no bytes, so it may be given any shape and strides.
_NOTHING = np.empty((), np.dtype([]))


def as_str(tensor: TensorState) -> str:
    """Wait, and return what `str` of the array would. Without elements, say why there are none."""
    return as_repr(tensor) if (text := _elements(tensor, FOREVER)) is None else text


def as_repr(tensor: TensorState) -> str:
    """Return the dtype, the shape and the device, and the elements if they come soon."""
    return f"<{type(tensor).__name__} {_described(tensor, Deadline(_REPR_SECONDS))}>"


def _described(tensor: TensorState, deadline: Deadline) -> str:
    text, held = _elements(tensor, deadline), tensor._held
    value = held.base.value if isinstance(held, View) else held
    with contextlib.suppress(Exception):  # A custom device runs ops to describe a view.
        value = tensor._described
    if text is not None:
        separator = "\n" if value.spec.ndim > 1 else " "
        heading = f"{value.spec} on {value.device or placement.place([])}"
        return f"{value.describe() if value.is_sharded else heading}:{separator}{text}"
    if (leaves := value.leaves()) == [value] or value.is_cell or value.is_sharded:
        return value.describe()
    # A parallel tensor has no elements but its components'.
    parts = "; ".join(_described(TensorState(leaf), deadline) for leaf in leaves)
    return f"on {value.device} of [{parts}]"


def _elements(tensor: TensorState, deadline: Deadline) -> str | None:
    view = tensor._view if isinstance(tensor._held, View) else None
    stored = view.base.value if view else tensor._described
    # In a trace, a variable does not yet hold what the function has assigned to it.
    if stored.is_traced or (scope.trace and stored.is_cell):
        return None
    # Besides our own errors, a user's custom device may raise anything.
    with contextlib.suppress(Exception), _unobserved(stored):
        value = view.base.fetched(deadline) if view else stored
        # Waiting in this way leaves a failure for the program to hear of.
        for operation in value.producers():
            operation.join(deadline)
        if not value.failed:
            return _formatted(value, view if view and view.ops else None, deadline)
    return None


@contextlib.contextmanager
def _unobserved(value: Value) -> Iterator[None]:
    """Keep a block's ops from tapes and traces, and from the queue of the thread's executor."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(scope.changed(device=None, policy="silent", tapes=(), trace=None))
        if value.device and not value.device.client.closed:
            stack.enter_context(value.device.client.synchronously())
        stack.enter_context(defer_waits(wait=False))
        yield


def _formatted(value: Value, view: View | None, deadline: Deadline) -> str:
    """Format a value, or a view of it."""
    shape = value.settle().shape
    # Reading a view would copy all of it on the worker, so its elements are picked from its base.
    strided = _strided(view, shape) if view and isinstance(value, RemoteValue) else None
    if strided is not None:
        shape = strided.shape
    elif view:
        value = view.fetched(deadline)
        for operation in value.producers():
            operation.join(deadline)
        shape = value.settle().shape
    options = np.get_printoptions()
    edge = max(options["edgeitems"], 1)
    is_long = [math.prod(shape) > options["threshold"] and n > 2 * edge for n in shape]
    if strided is None and not any(is_long):
        return str(value.read(deadline))

    pairs = zip(shape, is_long, strict=True)
    index = np.ix_(*(np.r_[:edge, n - edge : n] if long else np.arange(n) for n, long in pairs))
    if strided is not None:
        steps = (i * stride for i, stride in zip(index, strided.strides, strict=True))
        positions = sum(steps, strided.ctypes.data - _NOTHING.ctypes.data)
        index = np.unravel_index(positions, value.spec.shape)
    shown = _picked(value, index, deadline)
    for axis in np.flatnonzero(is_long):
        # One element stands for those that NumPy leaves out, which have no say in the format.
        shown = np.insert(shown, edge, shown.take(0, axis), axis)
    with np.printoptions(threshold=0 if any(is_long) else shown.size):
        return str(shown)


def _strided(view: View, base_shape: Shape) -> Array | None:
    """Return the view of an array whose addresses count elements, if strides alone can make it."""
    parts = (elementwise.real, elementwise.imag)
    if not base_shape or any(step.operands or step.op in parts for step in view.ops):
        return None
    array = as_strided(_NOTHING, base_shape, layouts.packed(base_shape).strides)
    try:
        for step in view.ops:
            array = view_ops.RULES[step.op].view(array, **step.attributes)
    except ValueError:  # A reshape would have to copy.
        return None
    return array if array.size else None


def _picked(value: Value, index: Sequence[Array], deadline: Deadline) -> Array:
    if value.array is not None or (isinstance(value, BorrowedValue) and value.gpu is None):
        return np.asarray(value.read()[tuple(index)])
    if value.is_sharded:
        return _picked_from_shards(value.leaves(), value.axis, index, deadline)
    inputs = [value, *(LocalValue.of(np.asarray(each, order="C")) for each in index)]
    key = (indexing.TENSOR,) * len(index)
    return dispatcher.dispatch(indexing.getitem, inputs, {"key": key})[0].read(deadline)


def _picked_from_shards(
    shards: Sequence[Value], axis: int | None, grid: Sequence[Array], deadline: Deadline
) -> Array:
    """Ask each shard for its own part of a grid from `numpy.ix_`, which needs no collective."""
    if axis is None:
        return _picked(shards[0], grid, deadline)
    parts, wanted = [], grid[axis]
    for shard in shards:
        length = shard.spec.shape[axis]
        own = wanted.compress(((wanted >= 0) & (wanted < length)).ravel(), axis)
        if own.size:
            parts.append(_picked(shard, [*grid[:axis], own, *grid[axis + 1 :]], deadline))
        wanted = wanted - length
    return np.concatenate(parts, axis)
