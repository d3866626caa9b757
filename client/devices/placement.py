"""Chooses an op's device, and applies the policy for inputs that are elsewhere."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

from ringleader.client import client as clients
from ringleader.client.devices.device import Device
from ringleader.client.execution.operation import calling_line
from ringleader.client.scopes import scope
from ringleader.client.values import Value
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef

POLICIES = ("silent", "warn", "explicit")

log = logging.getLogger("ringleader.placement")


def place(inputs: Sequence[Value], device: Any = None) -> Device:
    """Choose `device`, the scope's, a custom input's, the first remote input's, or this one."""
    if isinstance(device, Device):
        return device
    if device is None and (scoped := scope.device) is not None:
        return scoped
    away: Device | None = None
    for value in inputs:
        home = value.device
        if (
            home is not None
            and not home.is_local
            and (away is None or (home.custom and not away.custom))
        ):
            away = home
    if device is None:
        return away or clients.current().devices.local
    return (away.client if away else clients.current()).devices.find(device, scope.device)


def beside(value: Value) -> Device:
    """Return the device for an op that must run where a value is, whatever the scope."""
    device: Device = clients.current().devices.local if value.device.is_local else value.device
    return device


def check_copies(op: OpDef, inputs: Sequence[Value], target: Device) -> None:
    """Refuse, or warn of, each input that must be copied."""
    for index, value in enumerate(inputs):
        if value.device is None or value.device == target:
            continue
        problem = f"{op.name} runs on {target}, but its input {index} is on {value.device}"
        if scope.policy == "explicit":
            raise InvalidArgumentError(f"{problem}: copy it with .to_device()")
        file, _, line = calling_line().rpartition(":")
        warnings.warn_explicit(f"{problem}, so it is copied", UserWarning, file, int(line))


def show_log() -> None:
    """Have the log reach the user who asked for it, even with no logging configured."""
    log.setLevel(logging.INFO)
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())
