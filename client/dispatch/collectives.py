"""Turns a user's call of a collective into an op with one input on each real device."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ringleader.client.dispatch import dispatcher
from ringleader.client.dispatch.device import Device, DeviceSet
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.core.deadline import seconds
from ringleader.core.dtypes import is_string
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef, manipulation
from ringleader.core.ops.rules import promote
from ringleader.runtime.ops import collective_ops


def exchange(
    known: DeviceSet, op: OpDef, values: Sequence[Value], options: tuple[Any, ...], timeout: Any
) -> Sequence[Value]:
    """Run a collective with one input and one output on each of the values' devices."""
    devices = [_home(known, value) for value in values]
    _refuse_repeats(op, devices)
    if len({value.dtype.kind for value in values}) == 1 and is_string(values[0].dtype):
        widest = {"dtype": promote(*(value.dtype for value in values))}
        pairs = zip(values, devices, strict=True)
        values = [dispatcher.dispatch(manipulation.astype, [v], widest, at)[0] for v, at in pairs]
    return run(op, values, devices, options, timeout)


def broadcast(
    known: DeviceSet, value: Value, names: Iterable[Any], timeout: Any
) -> Sequence[Value]:
    """Copy a value to each of several devices, which need not include its own."""
    op, source = collective_ops.broadcast, _home(known, value)
    targets = [known.find(name, scope.device) for name in names]
    _refuse_repeats(op, targets)
    if source.is_local and source not in targets:
        source = targets[0]
    devices = targets if source in targets else [*targets, source]
    ignored = LocalValue.of(np.empty(0))
    inputs = [value if device == source else ignored for device in devices]
    return run(op, inputs, devices, (devices.index(source),), timeout)[: len(targets)]


def run(
    op: OpDef, values: Sequence[Value], devices: Sequence[Device], options: Any, timeout: Any
) -> Sequence[Value]:
    """Run a collective on devices that may repeat. A custom one takes part by copying."""
    seconds(timeout)
    real = [device.host for device in devices]
    inputs = [
        dispatcher.move(value, device.host) if device.custom else value
        for value, device in zip(values, devices, strict=True)
    ]
    attributes = {"devices": tuple(real), "options": options, "timeout": timeout and float(timeout)}
    outputs = dispatcher.dispatch(op, inputs, attributes)
    return [dispatcher.move(output, at) for output, at in zip(outputs, devices, strict=True)]


def _home(known: DeviceSet, value: Value) -> Device:
    if value.device is None or value.device.is_local:
        return known.local_device(value.device and value.device.gpu)
    if value.device.devices is not known:
        raise InvalidArgumentError(f"a tensor on {value.device} belongs to another context")
    device: Device = value.device
    return device


def _refuse_repeats(op: OpDef, devices: list[Device]) -> None:
    if not devices:
        raise InvalidArgumentError(f"{op.name} needs at least one device")
    if len(set(devices)) < len(devices):
        twice = next(device for device in devices if devices.count(device) > 1)
        raise InvalidArgumentError(f"{op.name} takes each device once, and got {twice} twice")
