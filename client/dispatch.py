"""The one path by which an op is checked, placed, given its inputs and submitted."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ringleader.client import client as clients
from ringleader.client.devices import Device
from ringleader.client.operation import Operation, calling_line
from ringleader.client.remote_stream import RemoteStream
from ringleader.client.values import LocalValue, RemoteValue, Value
from ringleader.core import encoding, ops
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidArgumentError, translate
from ringleader.core.ops import OpDef, Spec
from ringleader.runtime import stateful_ops
from ringleader.runtime.execution import compute

_FOREVER = Deadline(None)
_TRIVIAL_BYTES = 4 << 10


def dispatch(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], device: str | None = None
) -> Value:
    """Submit a pure op, and return its output. Whatever its rule can tell is raised here."""
    spec, trivial = _infer(op, tuple(attributes.items()), *[value.spec for value in inputs])
    target, site = place(inputs, device), calling_line()
    if target.is_local:
        return _submit_here(op, inputs, attributes, spec, target, site, trivial)
    inputs = bring_all(inputs, target, site)
    return _submit_there(op, inputs, attributes, spec, target, site, trivial)


def move(value: Value, device: str | None) -> Value:
    """Return `value` on a device, or where an op on it would run."""
    target = place([value], device)
    if target is value.device:
        return value
    if not target.is_local:
        brought = bring(value, target, calling_line())
        if brought.device is target:
            return brought
    return dispatch(ops.manipulation.identity, [value], {}, target)


def place(inputs: Sequence[Value], device: str | None) -> Device:
    """Choose `device`, or else the scope's, or else that of the first remote input."""
    scope = clients.scope.device
    if isinstance(device, Device):
        return device
    if device is None and scope is not None:
        return scope
    for value in inputs:
        if isinstance(value, RemoteValue):
            return (
                value.device if device is None else value.device.client.devices.find(device, scope)
            )
    devices = clients.current().devices
    return devices.local if device is None else devices.find(device, scope)


def bring_all(inputs: Sequence[Value], target: Device, site: str) -> list[Value]:
    """`bring` each input, but one that appears twice only once."""
    brought: dict[Value, Value] = {}
    for value in inputs:
        if value not in brought:
            brought[value] = bring(value, target, site)
    return [brought[value] for value in inputs]


def bring(value: Value, target: Device, site: str) -> Value:
    """Return `value` in a form that `target`'s worker can read, copying it there if need be."""
    if isinstance(value, LocalValue):
        rides_in_op = value.array is not None and value.array.nbytes <= encoding.MAX_INLINE_BYTES
        return value if rides_in_op else _upload(value, target, site)
    value.check_alive()
    if value.device.client is not target.client:
        raise InvalidArgumentError(
            f"a tensor on {value.device} belongs to another context: fetch it with .numpy()"
        )
    if value.device.task == target.task:
        return value
    source = {"task": value.device.task, "session": value.session.id, "handle": value.handle}
    source |= target.client.introduce([value.device.task])
    return _submit_there(stateful_ops.copy, [], source, value.spec, target, site, after=value)


def attach_inputs(operation: Operation, inputs: Sequence[Value], stream: RemoteStream) -> None:
    """Give a remote op inputs that `bring` returned."""
    operation.inputs = [v.handle if isinstance(v, RemoteValue) else v for v in inputs]
    for value in inputs:
        if isinstance(value, RemoteValue):
            _depend(operation, value, stream)


def _depend(operation: Operation, value: RemoteValue, stream: RemoteStream) -> None:
    if value.home is not stream:
        operation.holds = [*operation.holds, value]
    producer = value.producer
    if producer.stream is not stream and not producer.succeeded:
        operation.blockers = [*operation.blockers, producer]


@functools.lru_cache(maxsize=4096)
def _infer(op: OpDef, attributes: tuple[tuple[str, Any], ...], *inputs: Spec) -> tuple[Spec, bool]:
    """Return an op's output, and whether the op is too small to be worth waking a thread for."""
    try:
        for _, value in attributes:
            encoding.encode_attribute(value)
        spec: Spec = op.rule(*inputs, **dict(attributes))
    except (ValueError, TypeError, ArithmeticError) as error:
        raise translate(error).reworded(f"{op.name}: {error}") from None
    return spec, op.scales_down and max(each.nbytes for each in (spec, *inputs)) <= _TRIVIAL_BYTES


def _submit_there(
    op: OpDef,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    spec: Spec,
    target: Device,
    site: str,
    trivial: bool = False,
    after: RemoteValue | None = None,
) -> RemoteValue:
    scheduler, session = target.client.scheduler(), target.client.session(target.task)
    stream = scheduler.routes.stream(session)
    operation = Operation(op.name, target, scheduler, stream, site)
    operation.attributes, operation.outputs = attributes, (target.cpu,)
    operation.trivial, operation.sizes = trivial, () if trivial else (spec.nbytes,)
    attach_inputs(operation, inputs, stream)
    if after is not None:
        _depend(operation, after, stream)
    output = RemoteValue(spec, target, session, stream, operation)
    scheduler.submit((operation,))
    return output


def _submit_here(
    op: OpDef,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    spec: Spec,
    target: Device,
    site: str,
    trivial: bool,
) -> LocalValue:
    scheduler = target.client.scheduler()
    operation = Operation(op.name, target, scheduler, scheduler.local, site)
    output = LocalValue(spec, target, operation)
    _set_work(operation, inputs, lambda *arrays: output.fill(compute(op, arrays, attributes)))
    for value in inputs:
        if isinstance(value, RemoteValue):
            value.check_alive()
    ready = all(isinstance(value, LocalValue) and value.array is not None for value in inputs)
    if ready and not scheduler.local.busy and (trivial or not scheduler.asynchronous):
        scheduler.run_here(operation)
    else:
        scheduler.submit((operation,))
    return output


def _upload(value: LocalValue, target: Device, site: str) -> RemoteValue:
    scheduler, session = target.client.scheduler(), target.client.session(target.task)
    operation = Operation("upload", target, scheduler, scheduler.local, site)
    output = RemoteValue(value.spec, target, session, scheduler.routes.stream(session), operation)
    operation.weight = value.spec.nbytes
    upload = functools.partial(session.courier.upload, session.id, output.handle, target.cpu)
    operation.holds = [output]
    _set_work(operation, [value], upload)
    scheduler.submit((operation,))
    return output


def _set_work(operation: Operation, inputs: Sequence[Value], action: Callable[..., None]) -> None:
    operation.work = lambda: action(*[value.read(_FOREVER) for value in inputs])
    producers = (value.producer for value in inputs if value.producer)
    operation.blockers = [producer for producer in producers if not producer.succeeded]
