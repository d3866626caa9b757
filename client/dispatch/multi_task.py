"""Submits a collective or a function's call on several tasks: on all of them, or on none."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ringleader.client.dispatch import local_ops, placement, submission
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.inference import Prediction, predict, predict_collective
from ringleader.client.dispatch.values import RemoteValue, Value
from ringleader.client.execution import ordering
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.operation import Operation
from ringleader.core.deadline import seconds
from ringleader.core.encoding import encode_attribute
from ringleader.core.ops import OpDef, Spec
from ringleader.proto.worker_pb2 import Op
from ringleader.runtime.ops import collective_ops


class TaskCall(NamedTuple):
    """One task's part. Its inputs are from `submission.bring`."""

    device: Device
    inputs: Sequence[Value]
    outputs: Sequence[Spec]
    homes: Sequence[Device]
    uses: ordering.Uses = ()


def submit(
    op: OpDef,
    calls: Sequence[TaskCall],
    attributes: Mapping[str, Any],
    group_tasks: Sequence[Sequence[str]],
) -> list[list[RemoteValue]]:
    """Return each call's outputs. The op gets `groups`, one for each of `group_tasks`."""
    client = calls[0].device.client
    scheduler, site = client.scheduler(), calling_line()
    connections = {call.device.task: client.connection(call.device.task) for call in calls}
    streams = [scheduler.remote.stream(connection) for connection in connections.values()]
    operations, outputs = [], []
    for call, connection, stream in zip(calls, connections.values(), streams, strict=True):
        operations.append(operation := Operation(op.name, call.device, scheduler, stream, site))
        submission.attach_inputs(operation, call.inputs, stream)
        ordering.follow(operation, call.uses, stream)
        placed = enumerate(zip(call.outputs, call.homes, strict=True))
        outputs.append(
            [RemoteValue(s, at, connection, stream, operation, i) for i, (s, at) in placed]
        )

    with scheduler.lock:
        members = [tuple(connections[task] for task in tasks) for tasks in group_tasks]
        groups = scheduler.remote.groups(members, scheduler.generation)
        named = tuple(
            (group.id, tuple(tasks)) for group, tasks in zip(groups, group_tasks, strict=True)
        )
        attributes = {**attributes, "groups": named, **client.introduce(connections)}
        # The attributes grow with the number of tasks, so they are encoded once for all.
        common = Op(attributes={key: encode_attribute(v) for key, v in attributes.items()})
        for call, operation in zip(calls, operations, strict=True):
            dynamic = not all(spec.known for spec in call.outputs)
            prediction = Prediction(op, {}, call.outputs, dynamic)
            operation.template = prediction.encode([home.number for home in call.homes], site)
            operation.template.MergeFrom(common)
            operation.on_done = [group.note_end for group in groups]
        scheduler.submit(operations)
    for call, stream, operation in zip(calls, streams, operations, strict=True):
        ordering.note(call.uses, stream, operation)
    return outputs


def submit_collective(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> Sequence[Value]:
    """Submit a collective. Its inputs, and its outputs, go round its `devices`."""
    devices = attributes["devices"][: attributes.get("size")]
    options, timeout, size = attributes["options"], attributes["timeout"], len(devices)
    specs, site = predict_collective(op, inputs, attributes), calling_line()
    if devices[0].client.logs_placement:
        placement.log(op, inputs, attributes, devices)
    uses: Any = [(cell.accesses, op.access) for cell in inputs[:size]] if op.access else []
    host = next((device for device in devices if not device.is_local), None)
    if host is None:
        here = {"collective": op.name, "options": options}
        prediction = predict(collective_ops.in_one_process, inputs, here)
        if all(device.is_local_cpu for device in devices):
            return local_ops.run(prediction, inputs, here, devices[0], uses)
        homes = [devices[i % size] for i in range(len(specs))]
        return local_ops.run_with_gpus(prediction, inputs, here, devices[0], uses, homes)
    # Workers cannot dial the client, so a local device takes part from a worker.
    places = [host if device.is_local else device for device in devices]
    brought = [submission.bring(value, places[i % size], site) for i, value in enumerate(inputs)]
    calls, positions = [], []
    for task, device in {place.task: place for place in places}.items():
        own = [i for i in range(len(specs)) if places[i % size].task == task]
        given = [value for i, value in enumerate(brought) if places[i % size].task == task]
        homes = [places[i % size] for i in own]
        used = [use for use, place in zip(uses, places, strict=False) if place.task == task]
        calls.append(TaskCall([*homes, device][0], given, [specs[i] for i in own], homes, used))
        positions += own
    settings = {"options": options, "timeout": None if timeout is None else seconds(timeout)}
    if not all(spec.known for spec in specs):
        settings["dynamic"] = True
    results = submit(op, calls, settings, [[place.task for place in places]])
    outputs = dict(zip(positions, itertools.chain(*results), strict=True))
    return [
        submission.copy(outputs[i], device) if device.is_local else outputs[i]
        for i, device in zip(range(len(specs)), itertools.cycle(devices))
    ]
