"""Turns a user's call of a collective into its op: one input for each device, all on real ones."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ringleader.client import dispatch
from ringleader.client.client import Client
from ringleader.client.devices.device import Device
from ringleader.client.scopes import scope
from ringleader.client.values import LocalValue, Value
from ringleader.core.deadline import seconds
from ringleader.core.dtypes import is_string
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef, manipulation
from ringleader.core.ops.rules import promote
from ringleader.runtime import collective_ops


def exchange(
    client: Client, op: OpDef, values: Sequence[Value], options: tuple[Any, ...], timeout: Any
) -> Sequence[Value]:
    """Run a collective with one input and one output on each of the values' devices."""
    devices = [_home(client, value) for value in values]
    _refuse_repeats(op, devices)
    if len({value.dtype.kind for value in values}) == 1 and is_string(values[0].dtype):
        widest = {"dtype": promote(*(value.dtype for value in values))}
        pairs = zip(values, devices, strict=True)
        values = [dispatch.dispatch(manipulation.astype, [v], widest, at)[0] for v, at in pairs]
    return among(op, values, devices, options, timeout)


def broadcast(client: Client, value: Value, names: Iterable[Any], timeout: Any) -> Sequence[Value]:
    """Copy a value to each of several devices, among which its own need not be."""
    op, source = collective_ops.broadcast, _home(client, value)
    targets = [client.devices.find(name, scope.device) for name in names]
    _refuse_repeats(op, targets)
    if source.is_local and source not in targets:
        source = targets[0]
    devices = targets if source in targets else [*targets, source]
    ignored = LocalValue.of(np.empty(0))
    inputs = [value if device == source else ignored for device in devices]
    return among(op, inputs, devices, (devices.index(source),), timeout)[: len(targets)]


def among(
    op: OpDef, values: Sequence[Value], devices: Sequence[Device], options: Any, timeout: Any
) -> Sequence[Value]:
    """Run a collective on devices that may repeat. A custom one takes part by copying."""
    seconds(timeout)
    real = [device.host for device in devices]
    inputs = [
        dispatch.move(value, device.host) if device.custom else value
        for value, device in zip(values, devices, strict=True)
    ]
    attributes = {"devices": tuple(real), "options": options, "timeout": timeout and float(timeout)}
    outputs = dispatch.dispatch(op, inputs, attributes)
    return [dispatch.move(output, at) for output, at in zip(outputs, devices, strict=True)]


def _home(client: Client, value: Value) -> Device:
    if value.device is None or value.device.is_local:
        return client.devices.local
    if value.device.client is not client:
        raise InvalidArgumentError(f"a tensor on {value.device} belongs to another context")
    device: Device = value.device
    return device


def _refuse_repeats(op: OpDef, devices: list[Device]) -> None:
    if not devices:
        raise InvalidArgumentError(f"{op.name} needs at least one device")
    if len(set(devices)) < len(devices):
        twice = next(device for device in devices if devices.count(device) > 1)
        raise InvalidArgumentError(f"{op.name} takes each device once, and got {twice} twice")
