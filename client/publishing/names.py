"""What a context does with a name: publish, look up, unpublish and list."""

import json
from collections.abc import Sequence
from typing import Any

from ringleader.client.discovery import DiscoveredCluster
from ringleader.client.dispatch.device import DeviceSet
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import RemoteValue
from ringleader.client.execution import ordering
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.operation import Operation
from ringleader.client.publishing import layouts
from ringleader.client.publishing.claim import Claim, Found, survey
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.handshake import random_id
from ringleader.core import dtypes, encoding
from ringleader.core.device_name import device_name
from ringleader.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
    PeerLostError,
    RingleaderError,
)
from ringleader.core.ops import Spec
from ringleader.core.text import listing, quoted
from ringleader.proto.publication_pb2 import ClaimRequest, Publication

MAX_NAME_LENGTH = 256


def publish(devices: DeviceSet, name: str, subject: Any) -> None:
    """See `Context.publish`."""
    claim = _claim(devices, name)
    with scope.changed(tapes=()):
        layout, parts = layouts.take_apart(subject, devices)
    publication = Publication(
        name=name,
        id=random_id(),
        parts=[*map(_finished, parts)],
        layout=json.dumps(layout),
        is_variable=parts[0].is_cell,
    )
    with claim:
        if (found := claim.found) and not _lost_tasks(found):
            tasks = listing(dict.fromkeys(part.task for part in found.publication.parts))
            raise AlreadyExistsError(f"{quoted(name)} is already published, on {tasks}")
        claim.clear()
        try:
            _exchange(claim, ClaimRequest(publish=publication), parts)
        except RingleaderError:
            claim.clear(part.device.task for part in parts)
            raise


def lookup(devices: DeviceSet, name: str) -> Any:
    """See `Context.lookup`."""
    with _claim(devices, name) as claim:
        found = _find(claim, name)
        if lost := _lost_tasks(found):
            raise _loss(claim, name, lost)
        publication, parts = found.publication, []
        for task, part in zip(found.tasks, publication.parts, strict=True):
            if task is None:
                raise FailedPreconditionError(
                    f"{quoted(name)} has a part on a worker that this context does not use, "
                    f"which calls itself {part.task}"
                )
            parts.append(_new_value(devices, task, part, publication.is_variable))
        parts = _exchange(claim, ClaimRequest(lookup=True), parts)
    return layouts.put_together(json.loads(publication.layout), parts)


def unpublish(devices: DeviceSet, name: str) -> None:
    """See `Context.unpublish`."""
    with _claim(devices, name) as claim:
        _find(claim, name)
        claim.clear()


def published(devices: DeviceSet) -> list[str]:
    """See `Context.published`."""
    cluster = _cluster(devices)
    result, problems = loop.run(survey(cluster, cluster.peers))
    for problem in problems:
        if not isinstance(problem, PeerLostError):
            raise problem
    return sorted(name for name, found in result.by_name().items() if found.is_whole)


def _cluster(devices: DeviceSet) -> DiscoveredCluster:
    devices.client.check_open()
    if scope.trace:
        raise FailedPreconditionError(
            "a traced function cannot use published names, which may change between its calls: "
            "look the tensor up outside, and use it inside"
        )
    if (cluster := devices.client.cluster) is None:
        raise FailedPreconditionError("this context has no cluster: make one with connect")
    return cluster


def _claim(devices: DeviceSet, name: str) -> Claim:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a name must be a string, not {type(name).__name__}")
    # A lone surrogate cannot be encoded.
    if not 0 < len(name) <= MAX_NAME_LENGTH or any("\ud800" <= c <= "\udfff" for c in name):
        raise InvalidArgumentError(
            f"a name must be text of 1 to {MAX_NAME_LENGTH} characters, not {quoted(name)}"
        )
    return Claim(_cluster(devices), name)


def _find(claim: Claim, name: str) -> Found:
    if found := claim.found:
        return found
    lost = listing(claim.unreachable.values())
    doubt = f", unless it went with its worker: {lost}" if lost else ""
    raise NotFoundError(f"nothing is published as {quoted(name)}{doubt}")


def _lost_tasks(found: Found) -> list[str]:
    return [task for task in dict.fromkeys(found.tasks) if task and task not in found.holders]


def _loss(claim: Claim, name: str, tasks: list[str]) -> RingleaderError:
    """Return the error for a publication that lacks parts, and free the rest if that is sure."""
    if all(task in claim.unreachable for task in tasks):
        # Perhaps only this client is cut off, so it must not take the name from the others.
        why = f"{listing(claim.unreachable[t] for t in tasks)}. To free the rest, unpublish it"
    else:
        why = f"{listing(t for t in tasks if t not in claim.unreachable)} no longer has its part"
        claim.clear()
    return PeerLostError(f"{quoted(name)} has gone with a worker: {why}", tasks=tasks)


def _finished(value: RemoteValue) -> Publication.Part:
    """Wait for a value, or for a variable's writes, and describe it."""
    value.producer.wait()
    for write in ordering.writes(value.accesses or {}):
        write.join()
        ordering.refuse_if_dropped(write)
    worker, spec = value.usable().connection.peer.identity, value.settle()
    part = Publication.Part(
        cluster_id=worker.cluster_id, task=worker.task, device=value.device.number
    )
    part.spec.dtype = dtypes.name_of(spec.dtype)
    part.spec.shape.extend(length or 0 for length in spec.shape)
    return part


def _new_value(devices: DeviceSet, task: str, part: Publication.Part, is_cell: bool) -> RemoteValue:
    """Return a value with a new handle, for the worker to put a part under."""
    device, scheduler = devices.find(device_name(task, part.device)), devices.client.scheduler()
    connection = devices.client.connection(task)
    connection.wait_until_attached()
    stream = scheduler.remote.stream(connection)
    producer = Operation("lookup", device, scheduler, stream, calling_line())
    scheduler.finish([producer])
    shape, dtype = encoding.decode_layout(part.spec)
    value = RemoteValue(Spec(dtype, shape), device, connection, stream, producer)
    if is_cell:
        value.accesses = {}
    return value.usable()


def _exchange(claim: Claim, step: ClaimRequest, parts: Sequence[RemoteValue]) -> list[RemoteValue]:
    """Send each part's worker a step with its handles, and return the values to use from now on.

    A variable keeps the value that this client first had for it, since that orders its ops.
    """
    requests: dict[str, ClaimRequest] = {}
    for part in parts:
        if (task := part.device.task) not in requests:
            requests[task] = ClaimRequest(connection=part.connection.id)
            requests[task].MergeFrom(step)
        requests[task].handles.append(part.handle)
    keys = {task: iter(holding.keys) for task, holding in claim.ask(requests).items()}
    return [
        part.connection.shared_cells.setdefault(next(keys[part.device.task]), part)
        if part.is_cell
        else part
        for part in parts
    ]
