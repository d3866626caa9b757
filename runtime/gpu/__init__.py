"""Runs an op of the table on a GPU, or through the host if CuPy cannot."""

from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import OpDef, Spec
from ringleader.runtime import execution


def goes_through_host(op: OpDef, inputs: Sequence[Spec], attributes: Mapping[str, Any]) -> bool:
    """Whether a GPU leaves this op to the host. It needs no CuPy, so that a client can ask."""
    return True


def evaluate(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int
) -> list[GpuArray]:
    """Run an op that needs no context, on inputs from anywhere, and wait for its outputs."""
    outputs = execution.evaluate(op, [*map(cuda.to_host, inputs)], attributes)
    return [cuda.move(output, gpu) for output in outputs]
