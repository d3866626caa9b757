"""Writes to a variable on a GPU. Each is complete before the variable's lock is released."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import DType
from ringleader.core.ops import find_op, variables
from ringleader.core.ops.indexing import TENSOR, Key
from ringleader.core.ops.variables import Cell
from ringleader.runtime.gpu import indexing, kernels
from ringleader.runtime.gpu.elementwise import cast, in_common


@contextlib.contextmanager
def _writing(cell: Cell) -> Iterator[GpuArray]:
    assert cell.gpu is not None
    with cell.lock:
        try:
            yield cell.private()
        finally:
            cuda.cupy().cuda.get_current_stream().synchronize()


def _assign(cell: Cell, value: GpuArray) -> None:
    assert cell.gpu is not None
    with cuda.running_on(cell.gpu):
        value = cast(value, cell.dtype)
        if value.shape != cell.shape:
            value = np.broadcast_to(value, cell.shape).copy()
    cell.replace(value)


def _update(ufunc: np.ufunc) -> Callable[[Cell, GpuArray], None]:
    def kernel(cell: Cell, value: GpuArray) -> None:
        if cell.dtype.kind in "iu":
            value = cast(value, cell.dtype)
        with _writing(cell) as array:
            if value.dtype == cell.dtype:
                ufunc(array, value, out=array)
            else:
                array[...] = cast(ufunc(*in_common(array, value, at_least=cell.dtype)), cell.dtype)

    return kernel


def _scatter_add(cell: Cell, indices: GpuArray, updates: GpuArray) -> None:
    with _writing(cell) as array:
        indexing.add_in_place(array, updates, indices, key=(TENSOR,))


def _apply(cell: Cell, *operands: GpuArray, key: Key, op: str, options: Any) -> None:
    with _writing(cell) as array:
        kernels.overwrite(find_op(op), [indexing.part_of(array, key), *operands], dict(options))


WRITERS: dict[str, Callable[..., None]] = {
    variables.assign.name: _assign,
    variables.assign_add.name: _update(np.add),
    variables.assign_sub.name: _update(np.subtract),
    variables.scatter_add.name: _scatter_add,
    variables.apply.name: _apply,
}


def has_kernel(name: str, dtypes: Sequence[DType], attributes: Mapping[str, Any]) -> bool:
    """Whether a GPU does one of the `WRITERS` itself, on inputs of these dtypes."""
    if name == variables.apply.name:
        return kernels.has_kernel(attributes["op"], dtypes, dict(attributes["options"]))
    return all(map(cuda.holds, dtypes))
