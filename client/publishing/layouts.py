"""Takes what a user publishes apart into values on workers, and puts it together again.

The layout is a JSON object that says how: `kind` is "tensor" or "ragged".
"""

from typing import Any

from ringleader.client.dispatch.device import DeviceSet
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
    else:
        layout, values = {"kind": "tensor"}, [_value(subject, devices)]
    return layout, [_checked(value, devices) for value in values]


def put_together(layout: dict[str, Any], parts: list[RemoteValue], devices: DeviceSet) -> Any:
    """Invert `take_apart`."""
    if layout["kind"] == "ragged":
        return RaggedTensor(*map(Tensor, parts))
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


def _checked(value: Value, devices: DeviceSet) -> RemoteValue:
    if value.device.custom:
        raise InvalidArgumentError(
            f"a tensor on {value.device} cannot be published, since other clients do not have "
            "that device: publish its components"
        )
    if not isinstance(value, RemoteValue):
        raise InvalidArgumentError(
            f"what is on {value.device} ends with this process: make it on a worker to publish it"
        )
    if value.device.client is not devices.client:
        raise InvalidArgumentError(f"a tensor on {value.device} belongs to another context")
    return value
