"""Runs an op of the table on a GPU, or through the host if CuPy cannot."""

from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import OpDef, Spec, variables
from ringleader.core.ops.variables import Cell
from ringleader.runtime import execution


def goes_through_host(op: OpDef, inputs: Sequence[Spec], attributes: Mapping[str, Any]) -> bool:
    """Whether a GPU leaves this op to the host. It needs no CuPy, so that a client can ask."""
    return op.name not in ("variable", "variable.read", "variable.fetch")


def evaluate(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int
) -> list[GpuArray]:
    """Run an op that needs no context, on inputs from anywhere, and wait for its outputs."""
    if op.name == variables.create.name:
        return [Cell(inputs[0], gpu)]
    if op.access in ("read", "fetch"):
        return [cuda.move(inputs[0].read(), gpu)]
    if op.access:
        with inputs[0].on_host() as cell:
            return execution.evaluate(op, [cell, *map(cuda.to_host, inputs[1:])], attributes)
    outputs = execution.evaluate(op, [*map(cuda.to_host, inputs)], attributes)
    return [cuda.move(output, gpu) for output in outputs]


def evaluate_in_place(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int
) -> None:
    """Overwrite the first input, which is on `gpu`, or raise and leave it unchanged."""
    (result,) = evaluate(op, inputs, attributes, gpu)
    with cuda.running_on(gpu):
        inputs[0][...] = result
