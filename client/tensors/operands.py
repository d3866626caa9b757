"""Turns an op's operands, which may be tensors, arrays, lists or numbers, into values."""

import functools
import itertools
from typing import Any

import numpy as np

from ringleader.client.dispatch import dispatcher, placement
from ringleader.client.dispatch.gpu_values import BorrowedGpuValue
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.tensors.tensor_state import TensorState
from ringleader.core import cuda, dtypes
from ringleader.core.arrays import cuda_arrays
from ringleader.core.arrays.conversion import convert
from ringleader.core.arrays.strides import repeats_elements
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidTypeError, translate
from ringleader.core.ops import manipulation, rules

SCALARS = (bool, int, float, complex)
_WIDEST = (np.dtype(np.int64), np.dtype(np.uint64))


def pair(x: Any, y: Any, any_integer: bool = False) -> tuple[Value, Value]:
    """Return two operands' values. A Python number takes the other's dtype if it can.

    With `any_integer`, one that is out of that dtype's range takes a wider one.
    """
    if type(x) in SCALARS:
        right = value_of(y)
        return scalar_beside(x, right.dtype, any_integer), right
    left = value_of(x)
    return left, scalar_beside(y, left.dtype, any_integer) if type(y) in SCALARS else value_of(y)


def operand_for(value: Any, dtype: DType) -> Value:
    """Return the value of something that is to be written into a tensor of `dtype`."""
    if type(value) in SCALARS:
        return scalar_beside(value, dtype)
    operand = value_of(value)
    is_literal = isinstance(value, list | tuple) and operand.device is None
    if is_literal and {operand.dtype.kind, dtype.kind} <= {"i", "u"}:
        return LocalValue.of(snapshot(value, dtype))  # Python's integers must fit, as one would.
    return operand


def value_of(operand: Any) -> Value:
    """Return a tensor's value, or a snapshot of anything else."""
    if isinstance(operand, TensorState):
        return operand._value
    if holds_tensors(operand):
        return dispatcher.dispatch(manipulation.stack, _items(operand), {"axis": 0})[0]
    if type(operand) is not np.ndarray and is_cuda_array(operand):
        return borrow(operand, may_copy=True).usable()
    return LocalValue.of(snapshot(operand))


def is_cuda_array(operand: Any) -> bool:
    """Whether `operand` is another library's array in CUDA memory."""
    if not hasattr(operand, "__dlpack_device__") or isinstance(operand, TensorState):
        return False
    return cuda_arrays.is_cuda(operand)


def borrow(array: Any, *, may_copy: bool) -> BorrowedGpuValue:
    """Return a value on a CUDA array's GPU that shares its memory."""
    memory, is_read_only = cuda_arrays.import_from(array, may_copy=may_copy)
    if not cuda.holds(memory.dtype):
        raise InvalidTypeError(f"a tensor cannot be made of a CUDA array of {memory.dtype}")
    device = placement.current_devices().local_device(cuda.gpu_of(memory))
    # A GPU would write a broadcast's one element from many threads at once.
    return BorrowedGpuValue(memory, device, not (is_read_only or repeats_elements(memory)))


def _items(given: Any) -> list[Value]:
    """Return the values of a list's items, in dtypes that can be joined with no integer rounded."""
    values = [*map(value_of, given)]
    constants = {v: v.array for v in values if v.array is not None and v.device is None}
    if not all(value.dtype.kind in "biu" for value in values):
        integers = (x.ravel().tolist() for x in constants.values() if x.dtype.kind in "iu")
        snapshot([0.0, *itertools.chain(*integers)])  # It raises if one would be rounded.
    elif rules.promote(*(value.dtype for value in values)).kind == "f":
        if any(value.dtype.kind == "i" for value in values if value not in constants):
            raise InvalidTypeError("signed integers and uint64 would be rounded: convert one kind")
        unsigned = {v: snapshot(x.tolist(), np.dtype(np.uint64)) for v, x in constants.items()}
        return [LocalValue.of(unsigned[v]) if v in unsigned else v for v in values]
    return values


def holds_tensors(source: Any, depth: int = 64) -> bool:
    """Whether nested lists hold a tensor, which NumPy would fetch and hide from the tape."""
    if not isinstance(source, list | tuple) or not depth:
        return False
    kinds = set(map(type, source))
    if any(issubclass(kind, TensorState) for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return nested and any(holds_tensors(item, depth - 1) for item in source)


def snapshot(source: Any, dtype: DType | None = None) -> Array:
    """Copy an array, a number or nested lists, so that later changes to them do not matter.

    A pandas frame is a matrix, whatever its columns are called, as it is to scikit-learn.
    """
    try:
        with np.errstate(all="ignore"):
            array = convert(source, dtype, copy=True, column_names=True)
    except (ValueError, TypeError, OverflowError, BufferError) as error:
        raise translate(error) from None
    return dtypes.packed(array)


def scalar_beside(number: complex, dtype: DType, any_integer: bool = False) -> Value:
    """Return a Python number in `dtype`, or in the narrowest that is of a high enough kind."""
    # 0.0 and -0.0 are equal, so a cache would take one for the other.
    cacheable = isinstance(number, int) or (isinstance(number, float) and number != 0)
    return (_cached_scalar if cacheable else _scalar)(number, dtype, any_integer)


def scalar_dtype(number: complex, dtype: DType) -> DType:
    """Return the dtype that a Python number takes beside `dtype`."""
    if dtypes.is_string(dtype):
        return np.result_type(number)
    if dtypes.is_bfloat16(dtype):
        return np.dtype(np.complex64) if isinstance(number, complex) else dtype
    return np.result_type(dtype, number)


def _scalar(number: complex, dtype: DType, any_integer: bool) -> Value:
    dtype = scalar_dtype(number, dtype)
    if any_integer and type(number) is int and dtype.kind in "iu":
        fits = (d for d in (dtype, *_WIDEST) if np.iinfo(d).min <= number <= np.iinfo(d).max)
        dtype = next(fits, np.dtype(np.float64))
    return LocalValue.of(snapshot(number, dtype))


_cached_scalar = functools.lru_cache(maxsize=1024, typed=True)(_scalar)
