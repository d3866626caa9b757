"""Submits an op that has been placed on a real device, and brings its inputs there."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.client.dispatch import local_ops
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.inference import Prediction, predict, template
from ringleader.client.dispatch.values import RemoteValue, Value
from ringleader.client.execution import ordering
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.operation import Operation
from ringleader.client.execution.remote_stream import RemoteStream
from ringleader.core import encoding
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef, manipulation
from ringleader.proto.worker_pb2 import Op
from ringleader.runtime.ops import stream_ops

# An op with many inputs, such as `stack`, must still fit in a message.
_MAX_INLINED_BYTES = 1 << 20


def run(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], target: Device
) -> Sequence[Value]:
    """Submit an op and return its outputs. A wrong dtype or shape is raised here."""
    prediction = predict(op, inputs, attributes)
    uses: Any = ((inputs[0].accesses, op.access),) if op.access else ()
    if target.is_local_cpu:
        return local_ops.run(prediction, inputs, attributes, target, uses)
    if target.is_local:
        homes = [target] * len(prediction.outputs)
        return local_ops.run_with_gpus(prediction, inputs, attributes, target, uses, homes)
    site = calling_line(3)
    return _submit_remote(prediction, bring_all(inputs, target, site), target, site, uses)


def copy(value: Value, target: Device) -> Value:
    """Submit a copy of a value on a device."""
    return run(manipulation.identity, [value], {}, target)[0]


def bring_all(inputs: Sequence[Value], target: Device, site: str) -> Sequence[Value]:
    """`bring` each input, but one that appears twice only once."""
    for value in inputs:
        if not (value.device is target and isinstance(value, RemoteValue)) or value.connection.lost:
            break
    else:
        return inputs
    brought: dict[Value, Value] = {}
    room = _MAX_INLINED_BYTES
    for value in inputs:
        there = brought.get(value)
        if there is None or there.array is not None:
            there = brought[value] = bring(value, target, site, may_inline=room > 0)
            room -= 0 if there.array is None else there.array.nbytes
    return [brought[value] for value in inputs]


def bring(value: Value, target: Device, site: str, *, may_inline: bool = True) -> Value:
    """Return `value` in a form that `target`'s worker can read, copying it there if need be."""
    value = value.usable()
    if not isinstance(value, RemoteValue):
        small = value.array is not None and value.array.nbytes <= encoding.MAX_INLINE_BYTES
        return value if small and may_inline else _upload(value, target, site)
    if value.device.client is not target.client:
        raise InvalidArgumentError(
            f"a tensor on {value.device} belongs to another context: fetch it with .numpy()"
        )
    if value.device.task == target.task:
        return value
    source = {"task": value.device.task, "connection": value.connection.id, "handle": value.handle}
    source |= target.client.introduce([value.device.task])
    prediction = Prediction(stream_ops.copy, source, [value.spec], not value.spec.known)
    return _submit_remote(prediction, [], target, site, after=value)[0]


def attach_inputs(operation: Operation, inputs: Sequence[Value], stream: RemoteStream) -> None:
    """Give a remote op inputs that `bring` returned."""
    operation.inputs = handles = []
    for value in inputs:
        if not isinstance(value, RemoteValue):
            handles.append(0)
            operation.constants = [*operation.constants, value]
            continue
        handles.append(value.handle)
        # A failed upload sets `error` before it clears `work`, so read `work` first.
        if value.home is not stream or value.producer.work or value.producer.error:
            _depend(operation, value, stream)


def _depend(operation: Operation, value: RemoteValue, stream: RemoteStream) -> None:
    if value.home is not stream:
        operation.holds = [*operation.holds, value]
    producer = value.producer
    if producer.stream is not stream and not producer.succeeded:
        operation.blockers = [*operation.blockers, producer]


def _submit_remote(
    prediction: Prediction,
    inputs: Sequence[Value],
    target: Device,
    site: str,
    uses: ordering.Uses = (),
    after: RemoteValue | None = None,
) -> list[RemoteValue]:
    scheduler, connection = target.client.scheduler(), target.client.connection(target.task)
    stream = scheduler.remote.stream(connection)
    operation = Operation(prediction.op.name, target, scheduler, stream, site)
    attach_inputs(operation, inputs, stream)
    if after is None:
        operation.template = template(prediction, target.number, site)
    else:
        operation.template = prediction.encode([target.number], site)
        _depend(operation, after, stream)
        if not after.spec.known:
            _size_later(operation.template, after)
    outputs: list[RemoteValue] = []
    for spec in prediction.outputs:
        outputs.append(RemoteValue(spec, target, connection, stream, operation, len(outputs)))
    if prediction.op.write:
        operation.replaces = inputs[0].producer
    if uses:
        ordering.follow(operation, uses, stream)
    scheduler.submit((operation,))
    if uses:
        ordering.note(uses, stream, operation)
    return outputs


def _size_later(copy: Op, source: RemoteValue) -> None:
    """Fill in a copy's size once its source exists. The copy is held until then."""

    def note_size(producer: Operation) -> None:
        if producer.succeeded:
            copy.sizes[0] = source.settle().nbytes

    if not source.producer.watch(note_size):
        note_size(source.producer)


def _upload(value: Value, target: Device, site: str) -> RemoteValue:
    scheduler, connection = target.client.scheduler(), target.client.connection(target.task)
    operation = Operation("upload", target, scheduler, scheduler.local, site)
    home = scheduler.remote.stream(connection)
    output = RemoteValue(value.spec, target, connection, home, operation)
    operation.queued_bytes = value.spec.nbytes
    store = functools.partial(connection.upload, output.handle, target.number, site)

    def upload() -> None:
        array = value.read()
        operation.shapes = [array.shape]
        store(array)

    operation.holds = [output]
    local_ops.set_work(operation, [value], upload)
    scheduler.submit((operation,))
    return output
