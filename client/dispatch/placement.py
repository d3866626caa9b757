"""Chooses an op's device, and applies the policy for inputs that are elsewhere."""

import functools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ringleader.client.dispatch.device import Device, DeviceSet
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.client import Client
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.graphs import ops
from ringleader.core.graphs.graph import Graph
from ringleader.core.ops import OpDef, Spec, find_op
from ringleader.runtime.placement import goes_through_host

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
    """Choose `device`, the scope's, or the first input's that is custom, remote, or a local GPU.

    Each kind comes before the next, and the local CPU is last.
    """
    if isinstance(device, Device):
        return device
    if device is None and (scoped := scope.device) is not None:
        return scoped
    away: Device | None = None
    gpu = None
    for value in inputs:
        home = value.device
        if home is None or home.is_local_cpu:
            continue
        if home.is_local:
            gpu = home.gpu if gpu is None else gpu
        elif away is None or (home.custom and not away.custom):
            away = home
    if device is None:
        if away or gpu is None:
            return away or current_devices().local
        return current_devices().local_device(gpu)
    return (away.devices if away else current_devices()).find(device, scope.device)


def beside(value: Value) -> Device:
    """Return the device for an op that must run where a value is, whatever the scope."""
    home: Device = value.device
    return current_devices().local_device(home.gpu) if home.is_local else home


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


def log(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], devices: Sequence[Device]
) -> None:
    """Log where an op runs, for `log_placement`."""
    detour = _goes_through_host(op, [value.spec for value in inputs], attributes, devices)
    where = ", ".join(devices) + " through the host" * detour
    _log.info("%s on %s, at %s", op.name, where, calling_line())


def log_call(graph: Graph, device: Device) -> None:
    """Like `log`, for one task's part of a function."""
    detours = ", ".join(dict.fromkeys(_through_host(graph)))
    where = f"{device}, with {detours} through the host" if detours else device
    _log.info("call of %s on %s, at %s", graph.name, where, calling_line())


def _through_host(graph: Graph) -> Iterator[str]:
    """Yield the name of each op that a GPU leaves to the host, in inner graphs too."""
    for node in graph.nodes:
        for inner in node.graphs:
            yield from _through_host(inner)
        if node.op in (ops.take_part.name, ops.LOCAL_COLLECTIVE):
            op = find_op(node.attributes["collective"])
        elif (op := node._definition).rule is ops.declared:
            continue
        if _goes_through_host(op, [*map(graph.spec, node.inputs)], node.attributes, node.devices):
            yield op.name


def _goes_through_host(
    op: OpDef, inputs: Sequence[Spec], attributes: Mapping[str, Any], devices: Sequence[Device]
) -> bool:
    if all(device.gpu is None for device in devices):
        return False
    return not op.stays_on_gpu if op.takes_context else goes_through_host(op, inputs, attributes)


def show_log() -> None:
    """Have the log reach the user who asked for it, even with no logging configured."""
    _log.setLevel(logging.INFO)
    if not _log.hasHandlers():
        _log.addHandler(logging.StreamHandler())
