"""Gives a tensor's elements to NumPy, and through DLPack, so that no write or gradient is lost."""

import numpy as np

from ringleader.client.execution.operation import program_line
from ringleader.client.scopes import scope
from ringleader.client.values import BorrowedValue, Value
from ringleader.client.views.loans import Loans
from ringleader.client.views.view import View
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import FailedPreconditionError, InvalidBufferError


def check_untracked(value: Value, line: str = "") -> None:
    """Raise if a tape would miss what is about to be computed from `value` outside ringleader."""
    if any(tape.needs(value) for tape in scope.tapes):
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
    return _lent(view, revocable=True) if may_copy else _shared(view)


def to_dlpack(view: View, can_mark: bool, may_copy: bool) -> Array:
    """Return the array for a capsule. `can_mark` says that the protocol has a read-only flag."""
    array = _lent(view, revocable=False).view() if may_copy else _shared(view)
    if min(array.strides, default=0) < 0:  # torch would abort.
        _check_copy(view, may_copy)
        array = _lend(view, array.copy(), revocable=False).view()
    if not (can_mark or array.flags.writeable):
        _check_copy(view, may_copy)
        return array.copy()
    if can_mark and _is_local(view) and not isinstance(view.base.value, BorrowedValue):
        array.flags.writeable = False
    return array


def _is_local(view: View) -> bool:
    device = view.described().device
    return device is None or bool(device.is_local)


def _check_copy(view: View, allowed: bool) -> None:
    if not allowed:
        device = view.described().device
        raise InvalidBufferError(f"this tensor on {device} cannot be shared without a copy")


def _shared(view: View) -> Array:
    """Return the very memory that a view's elements are in from now on."""
    device = view.base.value.device
    _check_copy(
        view, _is_local(view) and not view.base.is_variable and (not device or device.is_local)
    )
    view.base.share()
    value = view.read()
    _check_copy(view, isinstance(value, BorrowedValue))
    array = value.read(Deadline(None)).view()
    array.flags.writeable = view.layout.writable
    return array


def _lent(view: View, *, revocable: bool) -> Array:
    """Return an array of a view's elements. A write to it either reaches the view or is refused.

    That is, if whoever gets it obeys NumPy's `writeable` flag, which `revocable` says.
    """
    borrowed = isinstance(view.base.value, BorrowedValue)
    loans = None if borrowed else view.base.loans
    if loans and (lent := loans.find(view, revocable)) is not None:
        return lent
    value = view.fetched(forever := Deadline(None))
    if isinstance(value, BorrowedValue):
        return _shared(view)
    return _lend(view, value.read(forever), revocable=revocable)


def _lend(view: View, array: Array, *, revocable: bool) -> Array:
    # Traced functions use a variable without passing its tensor, so they would miss a change.
    if view.base.is_variable or not view.layout.writable or not array.size:
        array = array.copy()
        array.flags.writeable = not array.size
        return array
    with view.base.lock:
        loans = view.base.loans = Loans() if view.base.loans is None else view.base.loans
        # Borrowed memory changes without notice, so only its elements show that a loan is current.
        lent = loans.find(view, revocable)
        if lent is not None and bytes_of(lent) == bytes_of(np.asarray(array, order="C")):
            return lent
        return loans.lend(view, array, revocable)
