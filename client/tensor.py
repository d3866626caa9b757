"""Tensor: an array on some device, as a Python object with operators."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ringleader.client import dispatch
from ringleader.client.values import LocalValue, Value
from ringleader.core import dtypes
from ringleader.core.deadline import Deadline
from ringleader.core.dlpack import as_array
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, translate
from ringleader.core.ops import OpDef, elementwise, linalg

_SCALARS = (bool, int, float, complex)
_MAX_REPR_ELEMENTS = 1000


def _operator(op: OpDef, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


def _in_place(op: OpDef) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        result = combine(op, self, other)._value
        if result.spec != self._value.spec:
            raise InvalidTypeError(
                f"{op.name} in place would turn {self._value.spec} into {result.spec}"
            )
        self._value = result
        return self

    return method


def _unary(op: OpDef) -> Callable[[Tensor], Tensor]:
    return lambda self: apply(op, self)


class Tensor:
    """An array on a device. It may still be being computed, but its dtype and shape are known.

    A tensor is a value, with no views. `t += v` gives this object a new value; ops that were
    already submitted keep the old one. The functions of `ringleader.array` make tensors.
    """

    __slots__ = ("__weakref__", "_value")
    # Makes `array + tensor` call `__radd__`, instead of fetching the tensor.
    __array_priority__ = 100

    def __init__(self, value: Value) -> None:
        if not isinstance(value, Value):
            raise InvalidTypeError("to make a tensor, use ringleader.array.asarray")
        self._value = value

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""
        return self._value.spec.dtype

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._value.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        """The full name of the device that holds the tensor."""
        assert self._value.device is not None
        return self._value.device

    def numpy(self, timeout: float | None = None) -> Array:
        """Wait for the tensor and return a writable copy, or raise the error of its op."""
        value = self._value
        array = value.read(Deadline(timeout))
        shared = isinstance(value, LocalValue) or not array.flags.writeable
        return array.copy() if shared else array

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """Return the tensor on another device. Workers copy it directly between themselves."""
        return Tensor(dispatch.move(self._value, device))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("a tensor cannot become a NumPy array without a copy")
        array = self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return importlib.import_module("ringleader.array")

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise InvalidTypeError(f"a {self.dtype} tensor cannot be an index")
        return int(self)

    def __copy__(self) -> Tensor:
        return Tensor(self._value)

    def __deepcopy__(self, memo: object) -> Tensor:
        return Tensor(self._value)

    def __repr__(self) -> str:
        value = self._value
        state = ""
        if value.producer and value.producer.error:
            state = f", failed with {type(value.producer.error).__name__}"
        elif value.producer and not value.producer.done:
            state = ", pending"
        elif not isinstance(value, LocalValue):
            state = ", gone" if value.session.lost else ""
        elif self.size <= _MAX_REPR_ELEMENTS:
            state = f":\n{value.array}" if self.ndim > 1 else f": {value.array}"
        return f"<Tensor {value.spec} on {value.device}{state}>"

    def _item(self) -> Any:
        if self.size != 1:
            raise InvalidTypeError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    __add__ = _operator(elementwise.add)
    __sub__ = _operator(elementwise.subtract)
    __mul__ = _operator(elementwise.multiply)
    __truediv__ = _operator(elementwise.divide)
    __floordiv__ = _operator(elementwise.floor_divide)
    __mod__ = _operator(elementwise.remainder)
    __pow__ = _operator(elementwise.pow)
    __matmul__ = _operator(linalg.matmul)

    __radd__ = _operator(elementwise.add, reflected=True)
    __rsub__ = _operator(elementwise.subtract, reflected=True)
    __rmul__ = _operator(elementwise.multiply, reflected=True)
    __rtruediv__ = _operator(elementwise.divide, reflected=True)
    __rfloordiv__ = _operator(elementwise.floor_divide, reflected=True)
    __rmod__ = _operator(elementwise.remainder, reflected=True)
    __rpow__ = _operator(elementwise.pow, reflected=True)
    __rmatmul__ = _operator(linalg.matmul, reflected=True)

    __iadd__ = _in_place(elementwise.add)
    __isub__ = _in_place(elementwise.subtract)
    __imul__ = _in_place(elementwise.multiply)
    __itruediv__ = _in_place(elementwise.divide)
    __ifloordiv__ = _in_place(elementwise.floor_divide)
    __imod__ = _in_place(elementwise.remainder)
    __ipow__ = _in_place(elementwise.pow)
    __imatmul__ = _in_place(linalg.matmul)

    __eq__ = _operator(elementwise.equal)  # type: ignore[assignment]
    __ne__ = _operator(elementwise.not_equal)  # type: ignore[assignment]
    __lt__ = _operator(elementwise.less)
    __le__ = _operator(elementwise.less_equal)
    __gt__ = _operator(elementwise.greater)
    __ge__ = _operator(elementwise.greater_equal)

    __neg__ = _unary(elementwise.negative)
    __pos__ = _unary(elementwise.positive)
    __abs__ = _unary(elementwise.abs)


_OPERANDS = (Tensor, *_SCALARS, np.ndarray, np.generic, list, tuple)


def apply(op: OpDef, *operands: Any, device: str | None = None, **attributes: Any) -> Tensor:
    """Submit an op on tensors, or on anything that NumPy can make an array of."""
    return Tensor(dispatch.dispatch(op, [value_of(x) for x in operands], attributes, device))


def combine(op: OpDef, x: Any, y: Any) -> Tensor:
    """Submit a binary op. A Python number takes the other operand's dtype if it can."""
    if type(x) in _SCALARS:
        right = value_of(y)
        left = _scalar_beside(x, right.spec.dtype)
    else:
        left = value_of(x)
        right = _scalar_beside(y, left.spec.dtype) if type(y) in _SCALARS else value_of(y)
    return Tensor(dispatch.dispatch(op, (left, right), {}))


def value_of(operand: Any) -> Value:
    """Return a tensor's value, or a snapshot of anything else."""
    return operand._value if isinstance(operand, Tensor) else LocalValue.of(snapshot(operand))


def snapshot(source: Any, dtype: DType | None = None) -> Array:
    """Copy an array, a number or nested lists, so that later changes to them do not matter."""
    try:
        with np.errstate(all="ignore"):
            if hasattr(source, "__dlpack__"):
                source = as_array(source)
            return dtypes.packed(np.array(source, dtype, order="C"))
    except (ValueError, TypeError, OverflowError, BufferError) as error:
        raise translate(error) from None


def _scalar_beside(number: complex, dtype: DType) -> Value:
    # 0.0 and -0.0 are equal, so a cache would take one for the other.
    cacheable = isinstance(number, int) or (isinstance(number, float) and number != 0)
    return (_cached_scalar if cacheable else _scalar)(number, dtype)


def _scalar(number: complex, dtype: DType) -> Value:
    if not dtypes.is_bfloat16(dtype):
        dtype = np.result_type(dtype, number)
    elif isinstance(number, complex):
        dtype = np.dtype(np.complex64)
    return LocalValue.of(snapshot(number, dtype))


_cached_scalar = functools.lru_cache(maxsize=1024, typed=True)(_scalar)
