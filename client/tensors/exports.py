"""Gives a tensor's elements to NumPy, and through DLPack, so that no write or gradient is lost."""

import numpy as np

from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import BorrowedValue, Value
from ringleader.client.execution.call_site import program_line
from ringleader.client.execution.operation import FOREVER
from ringleader.client.tensors.views.exported_arrays import ExportedArrays
from ringleader.client.tensors.views.view import View
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import FailedPreconditionError, InvalidBufferError


def check_untracked(value: Value, line: str = "") -> None:
    """Raise if a tape would miss what is about to be computed from `value` outside ringleader."""
    if any(tape.needs(value, scope.custom_inputs) for tape in scope.tapes):
        raise FailedPreconditionError(
            f"at {line or program_line()}, a tensor that a tape tracks is read by NumPy or another "
            "library, which would drop its gradient: use the function of ringleader.array, give "
            "the call an rl.custom_gradient, or pass rl.stop_gradient(t) to make it a constant"
        )
    if scope.trace:
        # Tapes are hidden while a function is traced, so each call must look again.
        scope.trace.exported.setdefault(value, line or program_line())


def to_numpy(view: View, may_copy: bool) -> Array:
    """Return the array for `numpy.asarray`."""
    return _copied(view, revocable=True) if may_copy else _shared(view)


def to_dlpack(view: View, can_mark: bool, may_copy: bool) -> Array:
    """Return the array for a capsule. `can_mark` says that the protocol has a read-only flag."""
    array = _copied(view, revocable=False).view() if may_copy else _shared(view)
    if min(array.strides, default=0) < 0:  # torch aborts on negative strides.
        check_copy(view, may_copy)
        array = _export(view, array.copy(), revocable=False).view()
    if not (can_mark or array.flags.writeable):
        check_copy(view, may_copy)
        return array.copy()
    if can_mark and _is_local(view) and not isinstance(view.base.value, BorrowedValue):
        array.flags.writeable = False
    return array


def _is_local(view: View) -> bool:
    device = view.described().device
    return device is None or bool(device.is_local_cpu)


def check_copy(view: View, allowed: bool) -> None:
    """Raise if a copy is needed but not `allowed`."""
    if not allowed:
        device = view.described().device
        raise InvalidBufferError(f"this tensor on {device} cannot be shared without a copy")


def _shared(view: View) -> Array:
    """Move a view's base into memory that NumPy shares, and return the view's part of it."""
    device = view.base.value.device
    is_here = _is_local(view) and (not device or device.is_local_cpu)
    check_copy(view, is_here and not view.base.is_variable)
    view.base.share()
    value = view.read()
    check_copy(view, isinstance(value, BorrowedValue))
    array = value.read().view()
    array.flags.writeable = view.layout.writable
    return array


def _copied(view: View, *, revocable: bool) -> Array:
    """Return a copy of a view's elements, whose changes will be written back to the view."""
    exports = None if isinstance(view.base.value, BorrowedValue) else view.base.exports
    existing = exports.find(view, revocable) if isinstance(exports, ExportedArrays) else None
    if existing is not None:
        return existing
    value = view.fetched(FOREVER)
    if isinstance(value, BorrowedValue) and value.gpu is None:
        return _shared(view)
    return _export(view, value.read(), revocable=revocable)


def takes_writes(view: View) -> bool:
    """Whether changes to a copy of the view can be written back."""
    # Traced functions use a variable without passing its tensor, so they would miss a change.
    return view.layout.writable and not view.base.is_variable


def _export(view: View, array: Array, *, revocable: bool) -> Array:
    if not takes_writes(view) or not array.size:
        array = array.copy()
        array.flags.writeable = not array.size
        return array
    with view.base.lock:
        exports = ExportedArrays.of(view.base)
        # Borrowed memory changes without notice, so only its elements show that a copy is current.
        existing = exports.find(view, revocable)
        if existing is not None and bytes_of(existing) == bytes_of(np.asarray(array, order="C")):
            return existing
        return exports.add(view, array, revocable)
