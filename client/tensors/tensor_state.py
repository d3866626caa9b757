"""TensorState: what a tensor holds, and which value an op, a tape or a fetch gets from it."""

import threading

from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import RemoteValue, Value
from ringleader.client.execution.operation import FOREVER
from ringleader.client.tensors import exports
from ringleader.client.tensors.views.base_value import Base
from ringleader.client.tensors.views.view import View
from ringleader.client.tensors.views.writes import Write
from ringleader.core import cuda, dtypes
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidTypeError
from ringleader.core.references import has_one_holder

_HELD = (Value, View)
# Held to change which view a tensor has, and to take the view for anything but a read.
_viewing = threading.RLock()


class TensorState:
    """The private half of `Tensor`, for the rest of the package to use."""

    # Most tensors are never written or viewed, and hold just a value. The others hold a view.
    __slots__ = ("__weakref__", "_held", "_trace")

    def __init__(self, value: Value | View) -> None:
        if not isinstance(value, _HELD):
            raise InvalidTypeError("to make a tensor, use ringleader.array.asarray")
        self._held, self._trace = value, scope.trace

    @property
    def _value(self) -> Value:
        """What an op that is submitted now reads."""
        if type(held := self._held) is not View:
            return held  # type: ignore[return-value]
        value = held.read()
        if held.is_last:
            del held
            self._free_base()
        return value

    @property
    def _described(self) -> Value:
        """A value with this tensor's dtype, shape and device, got without running an op."""
        held = self._held
        return held.described() if type(held) is View else held  # type: ignore[return-value]

    @property
    def _operand(self) -> Value:
        """What a traced function is given: the value, or a variable's cell."""
        if isinstance(self._held, View) and self._held.base.is_variable and not self._held.ops:
            return self._held.base.value
        return self._value

    @property
    def _identity(self) -> Value:
        """The value by which a tape knows this tensor."""
        return held.identity() if isinstance(held := self._held, View) else held

    @property
    def _view_depth(self) -> int:
        """How many view ops lead to this tensor from its base."""
        return len(held.ops) if isinstance(held := self._held, View) else 0

    @property
    def _view(self) -> View:
        with _viewing:
            if not isinstance(self._held, View):
                self._held = View(Base(self._held, self._trace))
            return self._held

    def _free_base(self) -> None:
        """Free a base that only this view keeps alive, unless another thread is using the view."""
        with _viewing:
            if has_one_holder(lambda: self._held) and self._view.is_last:
                self._held = self._view.rebased()

    def _store(self, write: Write) -> None:
        if self._view.is_last:
            self._view.read()
            self._free_base()
        self._view.write(write)

    def _fetched(self, deadline: Deadline = FOREVER) -> Value:
        """The value for a caller who is about to wait for it."""
        if not isinstance(self._held, View):
            return self._held
        value = self._view.fetched(deadline)
        self._free_base()
        return value

    def _to_numpy(self, timeout: float | None) -> Array:
        value = self._fetched(deadline := Deadline(timeout))
        array = value.read(deadline)
        is_copy = isinstance(value, RemoteValue) or (
            value.gpu is not None and cuda.holds(value.dtype)
        )
        return array if is_copy and array.flags.writeable else array.copy()

    def _check_untracked(self) -> None:
        if (scope.tapes or scope.trace) and dtypes.is_inexact(self._described.dtype):
            exports.check_untracked(self._identity)
