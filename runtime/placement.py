"""Runs ops in a process that has GPUs, where an input may be in any memory.

As in `core.cuda`, a `gpu` of None is the host. `runtime.gpu` is imported late, since most processes
never need it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import OpDef, Spec
from ringleader.runtime import execution
from ringleader.runtime.memory import Budget


def check_host_room(host: Budget | None, inputs: Sequence[Any], output_bytes: int = 0) -> None:
    """Raise unless the host has room for the inputs that are on a GPU, and outputs bound for one.

    A GPU may hold more than its host does, and running out of the host's memory kills a process.
    """
    if host and (size := output_bytes + sum(x.nbytes for x in inputs if cuda.is_cupy(x))):
        host.check_room(size)


def on_host(inputs: Sequence[Any], host: Budget | None = None) -> Sequence[Any]:
    """Copy the inputs that are on a GPU to the host, if it has room for them."""
    if not cuda.is_in_use():
        return inputs
    check_host_room(host, inputs)
    return [*map(cuda.to_host, inputs)]


def deliver(outputs: Iterable[Any], gpus: Iterable[int | None]) -> list[Any]:
    """Put each of a kernel's outputs in its device's memory, complete."""
    pairs = zip(outputs, gpus, strict=False)
    return [cuda.move(cuda.complete(y), gpu) if cuda.is_array(y) else y for y, gpu in pairs]


def evaluate(
    op: OpDef,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    gpu: int | None,
    host: Budget | None = None,
    output_bytes: int = 0,
) -> list[GpuArray]:
    """Run an op that needs no context, on `gpu` or else where its variable is."""
    if (gpu := inputs[0].gpu if op.access else gpu) is None:
        return execution.evaluate(op, on_host(inputs, host), attributes)
    if host and goes_through_host(op, inputs, attributes):
        check_host_room(host, inputs, output_bytes)
    from ringleader.runtime import gpu as on_gpu

    return on_gpu.evaluate(op, inputs, attributes, gpu)


def evaluate_beside(op: OpDef, *inputs: GpuArray, **attributes: Any) -> GpuArray:
    """Return an op's one output, computed where its first input is."""
    return evaluate(op, inputs, attributes, cuda.gpu_of(inputs[0]))[0]


def evaluate_in_place(op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    """Overwrite the first input, wherever it is."""
    assert op.in_place is not None
    if (gpu := cuda.gpu_of(inputs[0])) is None:
        op.in_place(*on_host(inputs), **attributes)
    else:
        from ringleader.runtime import gpu as on_gpu

        on_gpu.evaluate_in_place(op, inputs, attributes, gpu)


def makes_view(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int | None
) -> bool:
    """Whether `evaluate` will return a view of the first input."""
    if not (op.is_view and cuda.gpu_of(inputs[0]) == gpu and op.is_view(*inputs, **attributes)):
        return False
    return gpu is None or not goes_through_host(op, inputs, attributes)


def output_sizes(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int | None, room: int
) -> list[int]:
    """Like `execution.output_sizes`. A GPU survives running out, so it finds no length first."""
    if op.length and gpu is not None and not goes_through_host(op, inputs, attributes):
        return [spec.nbytes for spec in op.infer(_specs(inputs), attributes)]
    return execution.output_sizes(op, on_host(inputs) if op.length else inputs, attributes, room)


def goes_through_host(op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> bool:
    """Whether a GPU leaves an op to the host, given its inputs or their specs."""
    from ringleader.runtime import gpu as on_gpu

    return on_gpu.goes_through_host(op, _specs(inputs), attributes)


def _specs(inputs: Sequence[Any]) -> list[Spec]:
    return [Spec(x.dtype, x.shape) for x in inputs]
