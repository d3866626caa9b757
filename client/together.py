"""Submits an op that runs on several tasks at once: on all of them, or on none."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ringleader.client import eager
from ringleader.client.client import Client
from ringleader.client.devices.device import Device
from ringleader.client.execution import ordering
from ringleader.client.execution.operation import Operation, calling_line
from ringleader.client.inference import Prediction
from ringleader.client.values import RemoteValue, Value
from ringleader.core.ops import OpDef, Spec


class Share(NamedTuple):
    """One task's part. Its inputs are what `eager.bring` returned."""

    device: Device
    inputs: Sequence[Value]
    outputs: Sequence[Spec]
    homes: Sequence[Device]
    uses: ordering.Uses = ()


def submit_together(
    client: Client,
    op: OpDef,
    shares: Sequence[Share],
    attributes: Mapping[str, Any],
    lineups: Sequence[Sequence[str]],
) -> list[list[RemoteValue]]:
    """Return each share's outputs. The op gets `groups`: one for each lineup of tasks."""
    scheduler, site = client.scheduler(), calling_line()
    connections = {share.device.task: client.connection(share.device.task) for share in shares}
    streams = [scheduler.routes.stream(connection) for connection in connections.values()]
    operations, outputs = [], []
    for share, connection, stream in zip(shares, connections.values(), streams, strict=True):
        operations.append(operation := Operation(op.name, share.device, scheduler, stream, site))
        eager.attach_inputs(operation, share.inputs, stream)
        ordering.follow(operation, share.uses, stream)
        placed = enumerate(zip(share.outputs, share.homes, strict=True))
        outputs.append(
            [RemoteValue(s, at, connection, stream, operation, i) for i, (s, at) in placed]
        )

    with scheduler.lock:
        members = [tuple(connections[task] for task in tasks) for tasks in lineups]
        groups = scheduler.routes.groups(members, scheduler.generation)
        named = tuple(
            (group.id, tuple(tasks)) for group, tasks in zip(groups, lineups, strict=True)
        )
        attributes = {**attributes, "groups": named, **client.introduce(connections)}
        for share, operation in zip(shares, operations, strict=True):
            dynamic = not all(spec.known for spec in share.outputs)
            prediction = Prediction(op, attributes, share.outputs, dynamic)
            operation.template = prediction.encode([home.cpu for home in share.homes], site)
            operation.on_done = [group.note_end for group in groups]
        scheduler.submit(operations)
    for share, stream, operation in zip(shares, streams, operations, strict=True):
        ordering.note(share.uses, stream, operation)
    return outputs
