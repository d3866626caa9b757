"""The one path of every op: it is placed, run by whoever owns its device, and shown to tapes."""

from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.client import collectives, eager
from ringleader.client.devices import placement
from ringleader.client.devices.device import Device
from ringleader.client.execution import ordering
from ringleader.client.execution.operation import calling_line
from ringleader.client.scopes import scope
from ringleader.client.values import BorrowedValue, Value
from ringleader.core.dtypes import is_inexact
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef
from ringleader.core.ops.manipulation import identity


def dispatch(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], device: Any = None
) -> Sequence[Value]:
    """Submit an op, and return its outputs."""
    if op.collective:
        run = scope.trace.add_collective if scope.trace else collectives.run
        return recorded(op, inputs, attributes, run(op, inputs, attributes), None)
    target = placement.beside(inputs[0]) if op.access else placement.place(inputs, device)
    operands = inputs
    outputs: Sequence[Value]
    for value in inputs:
        if value.device is not target and value.device is not None:
            operands = _admit(op, inputs, target)
            break
    if target.custom:
        outputs = target.custom._execute(op, operands, attributes)
    elif trace := scope.trace:
        outputs = trace.add(op, operands, attributes, target)
    else:
        outputs = eager.run(op, operands, attributes, target)
        if target.client.logs_placement:
            placement.log.info("%s on %s, at %s", op.name, target, calling_line())
    if op.access in ordering.WRITES:
        inputs[0].count_write()
    return recorded(op, inputs, attributes, outputs, target) if scope.tapes else outputs


def move(value: Value, device: Any) -> Value:
    """Return `value` on a device, or where an op on it would run."""
    target, source = placement.place([value], device), value.device
    if target is source or (source is not None and source.is_local and target.is_local):
        return value
    if source is not None and (target.custom or source.custom):
        moved = (
            target.custom._copy_on(value)
            if target.custom
            else source.custom._copy_off(value, target)
        )
    elif target.custom or target.is_local or scope.trace or target.client.logs_placement:
        return dispatch(identity, [value], {}, target)[0]
    elif (moved := eager.bring(value, target, calling_line())).device is not target:
        moved = eager.run(identity, [moved], {}, target)[0]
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
        custom = customs.pop().custom
        return [custom._copy_off(v, target) if v.device is custom._device else v for v in inputs]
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
    """The memory may have changed by the time of the backward pass."""
    if op.linear and is_inexact(borrowed.dtype):
        return borrowed  # Such a gradient reads no floating-point input.
    snapshot = borrowed.usable()
    for tape in scope.tapes:
        if slot := tape.slots.get(borrowed):
            tape.slots[snapshot] = slot
    return snapshot
