"""Turns the `x` and the `out` of one call into host arrays, and its result back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.collective.staging.stage import Stage
from ringleader.core import cuda
from ringleader.core.arrays import cuda_arrays
from ringleader.core.arrays.conversion import convert
from ringleader.core.arrays.dlpack import as_array
from ringleader.core.arrays.strides import repeats_elements
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError


class Operands:
    """It has a `stage` once it has met a CUDA array."""

    stage: Stage | None = None

    def read(self, x: Any) -> Array:
        """Return an input as an array."""
        if type(x) is np.ndarray:
            return x
        return self._stage().read(x) if cuda_arrays.is_cuda(x) else convert(x)

    def ignore(self, x: Any) -> None:
        """Note an `x` that is not read on this rank, and yet says where the result belongs."""
        if x is not None and cuda_arrays.is_cuda(x):
            self._stage().deliver_beside(x)

    def write(self, out: Any, in_place: bool = False) -> Array:
        """Return an output as an array. With `in_place`, the engine can take it as an input too."""
        if type(out) is np.ndarray or not cuda_arrays.is_cuda(out):
            return writable(out)
        _check_distinct(array := cuda_arrays.view(out, writable=True))
        return self._stage().write(out, array, in_place)

    def result(self, array: Array) -> Any:
        """Return what the caller gets for an array that the call fills."""
        return self.stage.result(array) if self.stage else array

    def returning(self, out: Any, array: Array) -> Callable[[Any], Any]:
        """Return a `finish` that gives `out`, or a view if it is neither NumPy's nor CuPy's."""
        given = out if cuda.is_array(out) else self.result(array)
        return lambda _: given

    def _stage(self) -> Stage:
        self.stage = self.stage or Stage()
        return self.stage


def writable(out: Any) -> Array:
    """Return an output that is in host memory as an array."""
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise InvalidTypeError(f"out must be an array, not {type(out).__name__}")
    array = as_array(out, copy=False)
    if not array.flags.writeable:
        raise InvalidArgumentError("out is read-only")
    _check_distinct(array)
    return array


def _check_distinct(array: Array) -> None:
    if repeats_elements(array):
        raise InvalidArgumentError("an output's elements share memory, as after expand()")
