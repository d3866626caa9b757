"""Runs an op of the table on a GPU, or through the host if the GPU has no kernel for it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import OpDef, Spec
from ringleader.core.ops.variables import Cell, create
from ringleader.runtime import execution
from ringleader.runtime.gpu import kernels, variables

# Their kernels read no element, so they take an array of any dtype, from any device.
_HANDING_ON = {
    "constant",
    "count",
    "custom_gradient",
    "whole_op",
    "variable.read",
    "variable.fetch",
}


def goes_through_host(op: OpDef, inputs: Sequence[Spec], attributes: Mapping[str, Any]) -> bool:
    """Whether a GPU leaves this op to the host. It needs no CuPy, so that a client can ask."""
    dtypes = [x.dtype for x in inputs]
    if op.name in _HANDING_ON or op.name == create.name:
        return not all(map(cuda.holds, dtypes))
    table = variables if op.name in variables.WRITERS else kernels
    return not table.has_kernel(op.name, dtypes, attributes)


def evaluate(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int
) -> list[GpuArray]:
    """Run an op that needs no context, on inputs from anywhere, and wait for its outputs."""
    if op.name == create.name:
        return [Cell(inputs[0], gpu)]
    if op.name in variables.WRITERS:
        _write_variable(op, inputs, attributes)
        return []
    if op.name in _HANDING_ON:
        result = op.kernel(*inputs, **attributes)
        outputs = result if op.many_outputs else [result]
    elif goes_through_host(op, inputs, attributes):
        outputs = execution.evaluate(op, [*map(cuda.to_host, inputs)], attributes)
    else:
        arrays = [cuda.move(x, gpu) for x in inputs]
        with contextlib.suppress(cuda.OutsidePoolError), cuda.running_on(gpu):
            return kernels.run(op, arrays, attributes)
        with cuda.running_on(gpu):  # The pool has now been emptied.
            return kernels.run(op, arrays, attributes)
    return [cuda.move(y, gpu) for y in outputs]


def evaluate_in_place(
    op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any], gpu: int
) -> None:
    """Overwrite the first input, which is on `gpu`, or raise and leave it unchanged."""
    if goes_through_host(op, inputs, attributes):
        (result,) = evaluate(op, inputs, attributes, gpu)
        with cuda.running_on(gpu):
            inputs[0][...] = result
    else:
        arrays = [cuda.move(x, gpu) for x in inputs]
        with cuda.running_on(gpu):
            kernels.overwrite(op, arrays, attributes)


def _write_variable(op: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    cell, *operands = inputs
    if cell.gpu is None or goes_through_host(op, inputs, attributes):
        with cell.on_host() as borrowed:
            op.kernel(borrowed, *map(cuda.to_host, operands), **attributes)
    else:
        op.infer([Spec(x.dtype, x.shape) for x in inputs], attributes)
        operands = [cuda.move(x, cell.gpu) for x in operands]
        with cuda.running_on(cell.gpu):
            variables.WRITERS[op.name](cell, *operands, **attributes)
