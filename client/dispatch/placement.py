"""Chooses an op's device, and applies the policy for inputs that are elsewhere."""

import functools
import logging
import warnings
from collections.abc import Sequence
from typing import Any

from ringleader.client.dispatch.device import Device, DeviceSet
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.client import Client
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef

POLICIES = ("silent", "warn", "explicit")

_log = logging.getLogger("ringleader.placement")

# The devices of each open context. The last is the default, until it is closed.
open_contexts: list[DeviceSet] = []


def current_devices() -> DeviceSet:
    """Return the devices of the context of the thread's device scope, or else of the default."""
    if scope.device is not None:
        return scope.device.devices
    return latest[0] if (latest := open_contexts[-1:]) else _without_context()


@functools.cache
def _without_context() -> DeviceSet:
    # The program has no handle by which to clear an asynchronous error from this one.
    return DeviceSet(Client(None, "sync"))


def place(inputs: Sequence[Value], device: Any = None) -> Device:
    """Choose `device`, the scope's, a custom input's, the first remote input's, or this one."""
    if isinstance(device, Device):
        return device
    if device is None and (scoped := scope.device) is not None:
        return scoped
    away: Device | None = None
    for value in inputs:
        home = value.device
        if home is None or home.is_local:
            continue
        if away is None or (home.custom and not away.custom):
            away = home
    if device is None:
        return away or current_devices().local
    return (away.devices if away else current_devices()).find(device, scope.device)


def beside(value: Value) -> Device:
    """Return the device for an op that must run where a value is, whatever the scope."""
    device: Device = current_devices().local if value.device.is_local else value.device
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


def log(op: str, devices: str) -> None:
    """Log where an op runs, for `log_placement`."""
    _log.info("%s on %s, at %s", op, devices, calling_line())


def show_log() -> None:
    """Have the log reach the user who asked for it, even with no logging configured."""
    _log.setLevel(logging.INFO)
    if not _log.hasHandlers():
        _log.addHandler(logging.StreamHandler())
