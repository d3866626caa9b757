"""Submits a client's collective: one op for each task, queued on all of them or on none."""

from collections.abc import Sequence
from typing import Any

from ringleader.client import dispatch
from ringleader.client.client import Client
from ringleader.client.devices import Device
from ringleader.client.operation import Operation, calling_line
from ringleader.client.values import LocalValue, RemoteValue, Value
from ringleader.core.deadline import seconds
from ringleader.core.errors import InvalidArgumentError, RingleaderError
from ringleader.core.ops import OpDef, Spec


def exchange(
    client: Client, op: OpDef, values: Sequence[Value], options: tuple[Any, ...], timeout: Any
) -> list[Value]:
    """Run a collective with one input and one output on each of the values' devices."""
    devices = [
        value.device if isinstance(value, RemoteValue) else client.devices.local for value in values
    ]
    if not devices:
        raise InvalidArgumentError(f"{op.name} needs at least one tensor")
    if len(set(devices)) < len(devices):
        twice = next(device for device in devices if devices.count(device) > 1)
        raise InvalidArgumentError(f"{op.name} takes one tensor for each device: {twice} has more")
    try:
        specs = op.rule([value.spec for value in values], *options)
    except RingleaderError as error:
        calls = "".join(f"\n  {d}: {value.spec}" for d, value in zip(devices, values, strict=True))
        raise error.reworded(f"{op.name}: {error}{calls}") from None
    seconds(timeout)

    host = next((device for device in devices if not device.is_local), None)
    if host is None:
        return list(values)
    if any(device.client is not client for device in devices):
        raise InvalidArgumentError(f"{op.name} was given a tensor of another context")
    # Workers cannot dial the client, so a local tensor takes part from a worker.
    members = [host if device.is_local else device for device in devices]
    site = calling_line()
    inputs = [dispatch.bring(value, at, site) for value, at in zip(values, members, strict=True)]
    outputs = submit(client, op, members, inputs, specs, options, timeout)
    return [
        dispatch.move(output, device) if isinstance(value, LocalValue) else output
        for value, device, output in zip(values, devices, outputs, strict=True)
    ]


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
            for index, rank in enumerate(ranks):
                outputs[rank] = RemoteValue(
                    specs[rank], members[rank], session, stream, operation, index
                )

    with scheduler.lock:
        group = scheduler.routes.group(tuple(sessions[member.task] for member in members))
        attributes["group"] = group.id
        for operation in operations:
            operation.on_done = (group.note_end,)
        scheduler.submit(operations)
    return [outputs[rank] for rank in sorted(outputs)]
