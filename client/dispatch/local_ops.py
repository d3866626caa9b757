"""Runs an op in this process: on the calling thread if it is quick, and otherwise from a queue."""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.gpu_values import GpuValue
from ringleader.client.dispatch.inference import Prediction
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.execution import ordering
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.operation import Operation
from ringleader.client.execution.scheduler import Scheduler
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import Array
from ringleader.runtime import placement
from ringleader.runtime.call_frame import CallFrame
from ringleader.runtime.execution import compute, computing, evaluate

_FRAME = CallFrame(lambda: None)
# NumPy keeps its warnings' settings in a context variable. This is far faster than `errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")


def run(
    prediction: Prediction,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    target: Device,
    uses: ordering.Uses,
) -> list[LocalValue]:
    """Submit an op on the CPU."""
    scheduler, arrays = target.client.scheduler(), []
    for value in inputs:
        if (array := value.array) is None and (
            value.gpu is not None or (array := value.usable().array) is None
        ):
            break
        arrays.append(array)
    if len(arrays) < len(inputs) or _must_queue(scheduler, prediction, uses):
        return _queue_on_cpu(prediction, [v.usable() for v in inputs], attributes, target, uses)
    try:
        if prediction.trivial and not prediction.op.many_outputs:
            (result,) = _quiet.copy().run(evaluate, prediction.op, arrays, attributes)
            return [LocalValue(prediction.outputs[0], target, result)]
        return [LocalValue.of(y, target) for y in _results(prediction, attributes, *arrays)]
    except Exception as error:
        operation, outputs = _operation(prediction, target, [target] * len(prediction.outputs))
        ordering.note(uses, scheduler.local, operation)
        scheduler.fail_inline(operation, error)
        return outputs


def run_with_gpus(
    prediction: Prediction,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    target: Device,
    uses: ordering.Uses,
    homes: Sequence[Device],
) -> list[LocalValue]:
    """Submit an op that uses a GPU. `homes` are its outputs' devices."""
    scheduler, inputs = target.client.scheduler(), [value.usable() for value in inputs]
    operation, outputs = _operation(prediction, target, homes)

    def work() -> None:
        arrays = [value.resident() for value in inputs]
        with computing():
            results = _gpu_results(prediction, attributes, arrays, target, homes)
        for output, array in zip(outputs, results, strict=True):
            output.fill(array)

    are_here = all(isinstance(value, LocalValue) and value.is_ready for value in inputs)
    if not are_here or _must_queue(scheduler, prediction, uses):
        scheduler.local.lingers = True
        set_work(operation, inputs, work)
        _queue(scheduler, operation, uses)
        return outputs
    try:
        _quiet.copy().run(work)
    except Exception as error:
        ordering.note(uses, scheduler.local, operation)
        scheduler.fail_inline(operation, error)
    else:
        for output in outputs:
            output.producer = None
    return outputs


def set_work(operation: Operation, inputs: Sequence[Value], work: Callable[[], None]) -> None:
    """Have the local stream call `work` once `inputs` exist."""
    operation.work = work
    producers = (value.producer for value in inputs if value.producer)
    operation.blockers = [producer for producer in producers if not producer.succeeded]


def _must_queue(scheduler: Scheduler, prediction: Prediction, uses: ordering.Uses) -> object:
    return (
        (scheduler.asynchronous and not prediction.quick)
        or scheduler.local.busy
        or scheduler.error
        or (uses and ordering.awaited(uses, scheduler.local))
    )


def _results(prediction: Prediction, attributes: Mapping[str, Any], *arrays: Array) -> list[Array]:
    if prediction.op.takes_context:
        return prediction.op.kernel(_FRAME, *arrays, **attributes)  # type: ignore[no-any-return]
    if prediction.dynamic:
        _FRAME.check_op(prediction.op, arrays, attributes, None)
    return _quiet.copy().run(compute, prediction.op, arrays, attributes)


def _gpu_results(
    prediction: Prediction,
    attributes: Mapping[str, Any],
    arrays: list[GpuArray],
    target: Device,
    homes: Sequence[Device],
) -> list[GpuArray]:
    op, gpus = prediction.op, (home.gpu for home in homes)
    if op.takes_context:
        return placement.deliver(op.kernel(_FRAME, *arrays, **attributes), gpus)
    if prediction.dynamic:
        _FRAME.check_op(op, arrays, attributes, target.gpu)
    if op.stays_on_gpu:
        return placement.deliver(op.kernel(*arrays, **attributes), gpus)
    if op.write == "donate":
        placement.evaluate_in_place(op, arrays, attributes)
        return arrays[:1]
    return placement.evaluate(op, arrays, attributes, target.gpu)


def _operation(
    prediction: Prediction, target: Device, homes: Sequence[Device]
) -> tuple[Operation, list[LocalValue]]:
    scheduler = target.client.scheduler()
    operation = Operation(prediction.op.name, target, scheduler, scheduler.local, calling_line())
    outputs = [
        LocalValue(spec, home) if home.gpu is None else GpuValue(spec, home)
        for spec, home in zip(prediction.outputs, homes, strict=True)
    ]
    for output in outputs:
        output.producer = operation
    return operation, outputs


def _queue_on_cpu(
    prediction: Prediction,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    target: Device,
    uses: ordering.Uses,
) -> list[LocalValue]:
    def work() -> None:
        results = _results(prediction, attributes, *[value.read() for value in inputs])
        for output, array in zip(outputs, results, strict=True):
            output.fill(array)

    operation, outputs = _operation(prediction, target, [target] * len(prediction.outputs))
    set_work(operation, inputs, work)
    _queue(target.client.scheduler(), operation, uses)
    return outputs


def _queue(scheduler: Scheduler, operation: Operation, uses: ordering.Uses) -> None:
    ordering.follow(operation, uses, scheduler.local)
    scheduler.submit((operation,))
    ordering.note(uses, scheduler.local, operation)
