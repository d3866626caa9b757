"""The one path of every op: it is placed, run by whoever owns its device, and shown to tapes."""

from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.client.dispatch import multi_task, placement, submission
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import BorrowedValue, Value
from ringleader.client.execution import ordering
from ringleader.client.execution.call_site import calling_line
from ringleader.core.dtypes import DType, is_inexact
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef
from ringleader.core.ops.manipulation import identity


class InterceptingDevice(Device):
    """A device that is handed its ops, in place of an executor. `CustomDevice` supplies one."""

    def execute(
        self, op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        """Run an op, and return its outputs."""
        raise NotImplementedError

    def copy(self, value: Value, target: Device) -> Value:
        """Copy a value onto this device, or off it to a real one."""
        raise NotImplementedError

    def upload(self, source: Any, dtype: DType | None) -> Value | None:
        """Make a value of what `source` holds now, or return None to be given a snapshot."""
        raise NotImplementedError


def dispatch(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], device: Any = None
) -> Sequence[Value]:
    """Submit an op, and return its outputs."""
    if op.collective:
        run = scope.trace.add_collective if scope.trace else multi_task.submit_collective
        results = run(op, inputs, attributes)
        for cell in inputs[: attributes["size"]] if op.access in ordering.WRITES else ():
            cell.count_write()
        return recorded(op, inputs, attributes, results, None)
    target = placement.beside(inputs[0]) if op.access else placement.place(inputs, device)
    operands = inputs
    outputs: Sequence[Value]
    for value in inputs:
        if value.device is not target and value.device is not None:
            operands = _admit(op, inputs, target)
            break
    if isinstance(target, InterceptingDevice):
        outputs = target.execute(op, operands, attributes)
    elif trace := scope.trace:
        outputs = trace.add(op, operands, attributes, target)
    else:
        outputs = submission.run(op, operands, attributes, target)
        if target.client.logs_placement:
            placement.log(op, operands, attributes, [target])
    if op.access in ordering.WRITES:
        inputs[0].count_write()
    return recorded(op, inputs, attributes, outputs, target) if scope.tapes else outputs


def move(value: Value, device: Any) -> Value:
    """Return `value` on a device, or where an op on it would run."""
    target, source = placement.place([value], device), value.device
    if target is source or (target.is_local and source == target):
        return value
    if source is not None and isinstance(target, InterceptingDevice):
        moved = target.copy(value, target)
    elif isinstance(source, InterceptingDevice):
        moved = source.copy(value, target)
    elif target.custom or target.is_local or scope.trace or target.client.logs_placement:
        return dispatch(identity, [value], {}, target)[0]
    elif (moved := submission.bring(value, target, calling_line())).device is not target:
        moved = submission.copy(moved, target)
    return recorded(identity, [value], {}, [moved], target)[0]


def _admit(op: OpDef, inputs: Sequence[Value], target: Device) -> Sequence[Value]:
    """Return the inputs of an op that has some on other devices."""
    customs = {value.device for value in inputs if value.device and value.device.custom}
    if len(customs) > 1:
        names = " and ".join(sorted(customs))
        raise InvalidArgumentError(f"{op.name} has inputs on two custom devices, {names}")
    if target.custom:
        return inputs
    if scope.policy != "silent" and op is not identity:
        placement.check_copies(op, inputs, target)
    if customs:
        return [v.device.copy(v, target) if v.device in customs else v for v in inputs]
    return inputs


def recorded(
    op: OpDef,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    outputs: Sequence[Value],
    target: Device | None,
) -> Sequence[Value]:
    """Show the thread's tapes an op, and return its outputs."""
    if scope.tapes and not scope.trace:
        inputs = [_snapshot(op, v) if isinstance(v, BorrowedValue) else v for v in inputs]
    for tape in scope.tapes:
        tape.record(op, inputs, attributes, outputs, target)
    return outputs


def _snapshot(op: OpDef, borrowed: BorrowedValue) -> Value:
    """Copy borrowed memory, which may change before the backward pass."""
    if op.linear and is_inexact(borrowed.dtype):
        return borrowed  # Such a gradient reads no floating-point input.
    snapshot = borrowed.usable()
    for tape in scope.tapes:
        if ref := tape.tracked.get(borrowed):
            tape.tracked[snapshot] = ref
    return snapshot
