"""Submits a client's collective: one op for each task, queued on all of them or on none."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ringleader.client import client as clients
from ringleader.client import dispatch
from ringleader.client.client import Client
from ringleader.client.devices import Device
from ringleader.client.operation import Operation, calling_line
from ringleader.client.values import LocalValue, RemoteValue, Value
from ringleader.core.deadline import seconds
from ringleader.core.errors import InvalidArgumentError, RingleaderError
from ringleader.core.ops import OpDef, Spec, manipulation
from ringleader.runtime import stateful_ops


def exchange(
    client: Client, op: OpDef, values: Sequence[Value], options: tuple[Any, ...], timeout: Any
) -> list[Value]:
    """Run a collective with one input and one output on each of the values' devices."""
    devices = [_home(client, value) for value in values]
    _refuse_repeats(op, devices)
    try:
        specs = op.rule([value.spec for value in values], *options)
    except RingleaderError as error:
        calls = "".join(f"\n  {d}: {value.spec}" for d, value in zip(devices, values, strict=True))
        raise error.reworded(f"{op.name}: {error}{calls}") from None
    return _run(client, op, devices, values, specs, options, timeout)


def broadcast(client: Client, value: Value, names: Iterable[str], timeout: Any) -> list[Value]:
    """Copy a value to each of several devices, among which its own need not be."""
    op, source = stateful_ops.broadcast, _home(client, value)
    scope = clients.scope.device
    targets = [client.devices.find(name, scope) for name in names]
    _refuse_repeats(op, targets)
    if source.is_local and source not in targets:
        source = targets[0]
    devices = targets if source in targets else [*targets, source]
    ignored = LocalValue.of(np.empty(0))
    inputs = [value if device == source else ignored for device in devices]
    specs, root = [value.spec] * len(devices), devices.index(source)
    return _run(client, op, devices, inputs, specs, (root,), timeout)[: len(targets)]


def _home(client: Client, value: Value) -> Device:
    if isinstance(value, LocalValue):
        return client.devices.local
    if value.device.client is not client:
        raise InvalidArgumentError(f"a tensor on {value.device} belongs to another context")
    return value.device


def _refuse_repeats(op: OpDef, devices: list[Device]) -> None:
    if not devices:
        raise InvalidArgumentError(f"{op.name} needs at least one device")
    if len(set(devices)) < len(devices):
        twice = next(device for device in devices if devices.count(device) > 1)
        raise InvalidArgumentError(f"{op.name} takes each device once, and got {twice} twice")


def _run(
    client: Client,
    op: OpDef,
    devices: list[Device],
    values: Sequence[Value],
    specs: Sequence[Spec],
    options: tuple[Any, ...],
    timeout: Any,
) -> list[Value]:
    seconds(timeout)
    host = next((device for device in devices if not device.is_local), None)
    if host is None:
        # Alone, every collective gives back its input.
        return [
            dispatch.dispatch(manipulation.reshape, values, {"shape": specs[0].shape}, *devices)
        ]
    # Workers cannot dial the client, so the local device takes part from a worker.
    members = [host if device.is_local else device for device in devices]
    site = calling_line()
    inputs = [dispatch.bring(value, at, site) for value, at in zip(values, members, strict=True)]
    outputs = submit(client, op, members, inputs, specs, options, timeout)
    return [dispatch.move(output, device) for output, device in zip(outputs, devices, strict=True)]


def submit(
    client: Client,
    op: OpDef,
    members: Sequence[Device],
    inputs: Sequence[Value],
    specs: Sequence[Spec],
    options: tuple[Any, ...],
    timeout: Any,
) -> list[RemoteValue]:
    """Queue a collective whose inputs, if it has any, are each on their member's task."""
    scheduler, site = client.scheduler(), calling_line()
    sessions = {member.task: client.session(member.task) for member in members}
    attributes: dict[str, Any] = {
        "tasks": tuple(member.task for member in members),
        "options": options,
        "timeout": None if timeout is None else seconds(timeout),
        **client.introduce(sessions),
    }
    operations, outputs = [], {}
    for task, session in sessions.items():
        ranks = [rank for rank, member in enumerate(members) if member.task == task]
        stream = scheduler.routes.stream(session)
        operation = Operation(op.name, members[ranks[0]], scheduler, stream, site)
        operation.attributes = attributes
        operations.append(operation)
        if inputs:
            dispatch.attach_inputs(operation, [inputs[rank] for rank in ranks], stream)
            operation.outputs = [members[rank].cpu for rank in ranks]
            operation.sizes = [specs[rank].nbytes for rank in ranks]
            for index, rank in enumerate(ranks):
                outputs[rank] = RemoteValue(
                    specs[rank], members[rank], session, stream, operation, index
                )

    with scheduler.lock:
        group = scheduler.routes.group(
            tuple(sessions[member.task] for member in members), scheduler.generation
        )
        attributes["group"] = group.id
        for operation in operations:
            operation.on_done = (group.note_end,)
        scheduler.submit(operations)
    return [outputs[rank] for rank in sorted(outputs)]
