"""Variable: mutable state on one device."""

from __future__ import annotations

from typing import Any, Self

from ringleader.client.dispatch import dispatcher, placement
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.tensors.operands import operand_for, value_of
from ringleader.client.tensors.tensor import Tensor, asarray
from ringleader.client.tensors.views.base_value import VariableBase
from ringleader.client.tensors.views.view import View
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.ops import OpDef, variables


class Variable(Tensor):
    """Mutable state with a fixed dtype and shape, usable wherever a tensor is.

    It lives on `device`, or where an op on `value` would run. Each call is atomic, and runs there.
    `numpy` waits for every write that any thread has submitted.
    """

    __slots__ = ()

    def __init__(self, value: Any, *, dtype: Any = None, device: Any = None) -> None:
        if scope.trace:
            raise FailedPreconditionError(
                "a traced function cannot make a variable: make it outside, and use it inside"
            )
        initial = asarray(value, dtype=dtype, device=device)._value
        initial.settle()
        target = placement.place([initial], initial.device)
        (cell,) = dispatcher.dispatch(variables.create, [initial], {}, target)
        for leaf in cell.leaves():
            leaf.accesses = {}
        super().__init__(View(VariableBase(cell, None)))

    def value(self) -> Tensor:
        """Return what the variable holds now, which later assignments will not change."""
        return Tensor(self._value)

    def assign(self, value: Any) -> Self:
        """Replace the value."""
        return self._write(variables.assign, operand_for(value, self.dtype))

    def assign_add(self, value: Any) -> Self:
        """Add to the value."""
        return self._write(variables.assign_add, operand_for(value, self.dtype))

    def assign_sub(self, value: Any) -> Self:
        """Subtract from the value."""
        return self._write(variables.assign_sub, operand_for(value, self.dtype))

    def scatter_add(self, indices: Any, updates: Any) -> Self:
        """Add `updates[i]` to row `indices[i]`. A row that is named twice gets both."""
        return self._write(
            variables.scatter_add, value_of(indices), operand_for(updates, self.dtype)
        )

    __iadd__ = assign_add
    __isub__ = assign_sub
    __hash__ = object.__hash__

    def __copy__(self) -> Variable:
        return Variable(Tensor(self._fetched()), device=self.device)

    def _write(self, op: OpDef, *operands: Value) -> Self:
        base = self._view.base
        # A sync executor waits after the lock is released, so that threads can overlap.
        with defer_waits(), base.lock:
            dispatcher.dispatch(op, [base.value, *operands], {})
        return self


def tensor_or_variable(value: Value) -> Tensor:
    """Return the object that a user would hold for a value."""
    if not value.is_cell:
        return Tensor(value)
    variable = Variable.__new__(Variable)
    Tensor.__init__(variable, View(VariableBase(value, None)))
    return variable
