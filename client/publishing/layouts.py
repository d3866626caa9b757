"""Takes what a user publishes apart into values on workers, and puts it together again.

The layout, a JSON object, says how. Its `kind` is "tensor", "ragged", or "sharded" with an `axis`.
"""

from typing import Any

from ringleader.client.devices.sharded.device import ShardedDevice
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.device import Device, DeviceSet
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import RemoteValue, Value
from ringleader.client.tensors.ragged import RaggedTensor
from ringleader.client.tensors.tensor import Tensor, asarray
from ringleader.client.tensors.variable import Variable, tensor_or_variable
from ringleader.core.errors import InvalidArgumentError


def take_apart(subject: Any, devices: DeviceSet) -> tuple[dict[str, Any], list[RemoteValue]]:
    """Return a layout and the parts, which may not have been computed yet."""
    layout: dict[str, Any]
    if isinstance(subject, RaggedTensor):
        layout = {"kind": "ragged"}
        values = [_value(each, devices) for each in (subject.values, subject._row_splits)]
    elif isinstance(whole := _value(subject, devices), ShardedValue):
        for device in whole.placement.components:
            _refuse_local(device)
        layout, values = {"kind": "sharded", "axis": whole.axis}, whole.leaves()
    else:
        layout, values = {"kind": "tensor"}, [whole]
    return layout, [_checked(value, devices) for value in values]


def put_together(layout: dict[str, Any], parts: list[RemoteValue]) -> Any:
    """Invert `take_apart`."""
    if layout["kind"] == "ragged":
        return RaggedTensor(*map(Tensor, parts))
    if layout["kind"] == "sharded":
        sharded = ShardedDevice([part.device for part in parts])
        return tensor_or_variable(ShardedValue(sharded._placement, parts, layout["axis"]))
    return tensor_or_variable(parts[0])


def _value(subject: Any, devices: DeviceSet) -> Value:
    """Return a variable's cell, or what anything else holds now, on a worker if it was here."""
    if isinstance(subject, Variable):
        return subject._operand
    home = subject._described.device if isinstance(subject, Tensor) else None
    if home is None or home.is_local:
        scoped = scope.device
        subject = asarray(
            subject, device=devices.remote[0] if scoped is None or scoped.is_local else scoped
        )
    value: Value = subject._fetched()
    return value


def _refuse_local(device: Device) -> None:
    if device.is_local:
        raise InvalidArgumentError(
            f"what is on {device} ends with this process: make it on a worker to publish it"
        )


def _checked(value: Value, devices: DeviceSet) -> RemoteValue:
    if value.device.custom:
        raise InvalidArgumentError(
            f"a tensor on {value.device} cannot be published, since other clients do not have "
            "that device: publish the tensors that it is made of"
        )
    _refuse_local(value.device)
    assert isinstance(value, RemoteValue)
    if value.device.client is not devices.client:
        raise InvalidArgumentError(f"a tensor on {value.device} belongs to another context")
    return value
