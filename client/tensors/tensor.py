"""Tensor: an array on some device, as a Python object with operators."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ringleader.client.dispatch import dispatcher, placement
from ringleader.client.dispatch.inference import predict_from
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import BorrowedValue, LocalValue
from ringleader.client.execution.call_site import calling_frame
from ringleader.client.tensors import exports, float_conversion, gpu_exports, index_keys, printing
from ringleader.client.tensors.ndarray_methods import NdarrayMethods
from ringleader.client.tensors.operands import (
    SCALARS,
    holds_tensors,
    is_cuda_array,
    operand_for,
    pair,
    scalar_beside,
    snapshot,
    value_of,
)
from ringleader.client.tensors.views.view import View
from ringleader.client.tensors.views.view_ops import ViewOp
from ringleader.client.tensors.views.writes import Write
from ringleader.core import cuda, dtypes
from ringleader.core.arrays import dlpack
from ringleader.core.dtypes import Array, DType, as_dtype
from ringleader.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    RingleaderError,
)
from ringleader.core.ops import Dims, OpDef, elementwise, indexing, linalg, manipulation, rules
from ringleader.core.text import quoted

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_Method = Callable[["Tensor", Any], "Tensor"]
# These have an answer even for an integer that the other operand's dtype cannot hold.
_ANY_INTEGER = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "divide"}


def _operator(op: OpDef, *, reflected: bool = False) -> _Method:
    def method(self: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor) and not reflected:
            return Tensor(dispatcher.dispatch(op, (self._value, other._value), {})[0])
        if not isinstance(other, _OPERANDS) and not _is_rare_operand(other, self):
            return NotImplemented  # type: ignore[no-any-return]
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


def _in_place(op: OpDef) -> _Method:
    def method(self: Tensor, other: Any) -> Tensor:
        before = self._described.spec
        if type(other) in SCALARS:
            operand = scalar_beside(other, before.dtype, op.name in _ANY_INTEGER)
        else:
            operand = value_of(other)
        (after,) = predict_from(op, before, operand.spec).outputs
        if after.dtype != before.dtype or rules.agree(after.shape, before.shape) is None:
            raise InvalidTypeError(f"{op.name} in place would turn {before} into {after}")
        self._store(Write(op, [operand], {}))
        return self

    return method


def _arithmetic(op: OpDef) -> tuple[_Method, _Method, _Method]:
    return _operator(op), _operator(op, reflected=True), _in_place(op)


def _unary(op: OpDef) -> Callable[[Tensor], Tensor]:
    return lambda self: apply(op, self)


class Tensor(NdarrayMethods):
    """An array on a device. It may still be being computed, but its dtype and shape are known.

    Slices, transposes and reshapes are views, as in NumPy. An op that has been submitted never sees
    a later write. The functions of `ringleader.array` make tensors.
    """

    __slots__ = ()

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""
        return self._described.dtype

    @property
    def shape(self) -> Dims:
        """The length of each axis. It waits if one depends on data.

        A length is None if it differs between a parallel tensor's components, or depends on data
        in a function that is being traced.
        """
        spec = self._described.spec
        return (spec if spec.known else self._identity.settle()).shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._described.spec.shape)

    @property
    def size(self) -> Any:
        """The number of elements, or None if a length is."""
        return rules.product(self.shape)

    @property
    def device(self) -> str:
        """The full name of the device that holds the tensor."""
        device: str = self._described.device or placement.place([])
        return device

    @property
    def mT(self) -> Tensor:
        """The transpose of each matrix in the last two axes."""
        rules.require_ndim(self._described.spec, 2)
        return view_of(manipulation.permute_dims, self, axes=(*range(self.ndim - 2), -1, -2))

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise InvalidArgumentError("T is for one matrix: use mT or permute_dims")
        return view_of(manipulation.permute_dims, self, axes=tuple(range(self.ndim))[::-1])

    def numpy(self, timeout: float | None = None) -> Array:
        """Wait for the tensor and return a writable copy, or raise the error of its op."""
        return self._to_numpy(timeout)

    def item(self, *index: Any) -> Any:
        """Wait, and return one element as a Python number. One integer is a flat index."""
        if len(index) == 1 and not isinstance(index[0], tuple):
            return self.ravel()[index[0]]._item()
        return (self[index[0] if len(index) == 1 else index] if index else self)._item()

    def tolist(self) -> Any:
        """Wait, and return the elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """Wait, and return the elements' bytes."""
        return self.numpy().tobytes(order)

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """Return a copy on a device. Workers copy it directly between themselves."""
        if stream is not None:
            raise InvalidArgumentError("there are no streams to choose from: use an Executor")
        source = tensor_of(self)
        moved = dispatcher.move(source._value, device)
        return copy_of(source) if moved is source._value else Tensor(moved)

    def __getitem__(self, index: Any, /) -> Tensor:
        key, indices = index_keys.split(index)
        operands = indices and [tensor_of(each)._value for each in indices]
        if _gives_view(key, indices, self):
            return Tensor(self._view.child(ViewOp(indexing.getitem, {"key": key}, operands)))
        inputs = [self._value, *operands]
        return Tensor(dispatcher.dispatch(indexing.getitem, inputs, {"key": key})[0])

    def __setitem__(self, index: Any, value: Any, /) -> None:
        key, indices = index_keys.split(index)
        if isinstance(value, Tensor) and value._view_depth and not indices:
            view_op = ViewOp(indexing.getitem, {"key": key}, indices)
            if self._view.leads_to(value._view, view_op):
                return  # `t[k] += v` ends by assigning `t[k]` to itself.
        operands = [operand_for(value, self.dtype), *map(value_of, indices)]
        self._store(Write(indexing.setitem, operands, {"key": key}))

    def __len__(self) -> int:
        if not self.ndim:
            raise InvalidTypeError("a 0-d tensor has no length")
        return known_shape(self)[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._check_untracked()
        if copy or (dtype is not None and np.dtype(dtype) != self.dtype):
            if copy is False:
                raise InvalidArgumentError(f"{self.dtype} cannot become {dtype} without a copy")
            return np.asarray(self.numpy(), dtype)
        return exports.to_numpy(self._view, copy is None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return _numpy_protocols().call_ufunc(ufunc, method, inputs, options, calling_frame())

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any, /) -> Any:
        return _numpy_protocols().call_function(function, args, kwargs, calling_frame())

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise InvalidArgumentError(f"there is no array API version {quoted(api_version)} here")
        return importlib.import_module("ringleader.array")

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        self._check_untracked()
        own = self.__dlpack_device__()
        if own[0] == dlpack.CUDA and dl_device in (None, own) and not self._described.is_traced:
            return gpu_exports.to_capsule(self._view, stream, max_version, copy)
        can_mark = max_version is not None and max_version >= (1, 0)
        array = self.numpy() if copy else exports.to_dlpack(self._view, can_mark, copy is None)
        return dlpack.export(array, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        device = self._described.device
        if device and device.is_local and device.gpu is not None and cuda.holds(self.dtype):
            return dlpack.CUDA, device.gpu
        return dlpack.CPU, 0

    def __bool__(self, /) -> bool:
        return bool(self._item())

    def __int__(self, /) -> int:
        return int(self._item())

    def __float__(self, /) -> float:
        if scope.tapes and float_conversion.computes(calling_frame()):
            self._check_untracked()
        return float(self._item())

    def __complex__(self, /) -> complex:
        if scope.tapes and float_conversion.computes(calling_frame()):
            self._check_untracked()
        return complex(self._item())

    def __index__(self, /) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise InvalidTypeError(f"a tensor of {self._described.spec} cannot be an index")
        return int(self)

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(self._item()) if digits is None else self.round(digits)

    def __trunc__(self, /) -> int:
        return int(self)

    def __divmod__(self, other: Any, /) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __contains__(self, value: Any, /) -> bool:
        return bool(np.any(self == value))

    def __format__(self, specification: str) -> str:
        return format(self._item(), specification) if specification else str(self)

    def __copy__(self) -> Tensor:
        return copy_of(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[Callable[[Array], Tensor], tuple[Array]]:
        """Only the elements are kept, since a device means nothing outside its context."""
        self._check_untracked()
        return asarray if type(self) is Tensor else type(self), (self.numpy(),)

    def __repr__(self) -> str:
        return printing.as_repr(self)

    def __str__(self) -> str:
        return printing.as_str(self)

    def _repr_html_(self) -> str | None:
        """In a notebook, a sharded tensor draws its shards. Any other shows its `repr`."""
        # A view of a lost shard cannot even be described.
        with contextlib.suppress(RingleaderError):
            if self._described.is_sharded:
                text, module = repr(self), "ringleader.client.devices.sharded.drawing"
                return str(importlib.import_module(module).drawing(self._described, text))
        return None

    def _item(self) -> Any:
        if self.size not in (1, None):
            raise InvalidTypeError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    __add__, __radd__, __iadd__ = _arithmetic(elementwise.add)
    __sub__, __rsub__, __isub__ = _arithmetic(elementwise.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(elementwise.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(elementwise.pow)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(linalg.matmul)
    __and__, __rand__, __iand__ = _arithmetic(elementwise.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(elementwise.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(elementwise.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(elementwise.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(elementwise.bitwise_right_shift)

    __eq__ = _operator(elementwise.equal)  # type: ignore[assignment]
    __ne__ = _operator(elementwise.not_equal)  # type: ignore[assignment]
    __lt__ = _operator(elementwise.less)
    __le__ = _operator(elementwise.less_equal)
    __gt__ = _operator(elementwise.greater)
    __ge__ = _operator(elementwise.greater_equal)

    __neg__ = _unary(elementwise.negative)
    __pos__ = _unary(elementwise.positive)
    __abs__ = _unary(elementwise.abs)
    __invert__ = _unary(elementwise.bitwise_invert)


_OPERANDS = (Tensor, *SCALARS, np.ndarray, np.generic, list, tuple)


def apply(op: OpDef, /, *operands: Any, device: Any = None, **attributes: Any) -> Tensor:
    """Submit an op on tensors, or on anything that NumPy can make an array of."""
    return Tensor(dispatcher.dispatch(op, [*map(value_of, operands)], attributes, device)[0])


def apply_all(op: OpDef, /, *operands: Any, device: Any = None, **attributes: Any) -> list[Tensor]:
    """Like `apply`, for an op with any number of outputs."""
    return [*map(Tensor, dispatcher.dispatch(op, [*map(value_of, operands)], attributes, device))]


def view_of(op: OpDef, x: Any, /, **attributes: Any) -> Tensor:
    """Like `apply`, for an op that gives a view in NumPy."""
    if not isinstance(x, Tensor):
        return apply(op, x, **attributes)
    return Tensor(x._view.child(ViewOp(op, attributes)))


def read_only(x: Tensor) -> Tensor:
    """Return a view that refuses writes."""
    view = x._view
    return Tensor(View(view.base, view.ops, view.layout._replace(writable=False)))


def combine(op: OpDef, x: Any, y: Any) -> Tensor:
    """Submit a binary op."""
    return Tensor(dispatcher.dispatch(op, pair(x, y, op.name in _ANY_INTEGER), {})[0])


def tensor_of(operand: Any) -> Tensor:
    """Return a tensor with what `operand` holds now, which no write to either will change."""
    value = value_of(operand)
    return copy_of(operand) if isinstance(value, BorrowedValue) else Tensor(value)


def copy_of(operand: Any) -> Tensor:
    """Like `tensor_of`, but with a value of its own, which a tape can tell from the original."""
    value = value_of(operand)
    device = value.device and placement.beside(value)
    return Tensor(dispatcher.dispatch(manipulation.identity, [value], {}, device)[0])


def as_tensor(operand: Any) -> Tensor:
    """Like `tensor_of`, but a tensor is returned as it is, so that views can be made of it."""
    return operand if isinstance(operand, Tensor) else tensor_of(operand)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Tensor:
    """Make a tensor of what an array, a number or nested lists hold now.

    A tensor that is as asked is returned as it is, unless `copy`. A CUDA array is placed as a
    tensor on its GPU would be.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Tensor) and not copy and (dtype is None or dtype == obj.dtype):
        if device is None and copy is None:
            # A scope moves what ops make, but must not cut the result off from `obj`.
            stays = placement.place([obj._described]) == obj._described.device
            return obj if stays else view_of(manipulation.identity, obj)
        if device is None or placement.place([], device) == obj._described.device:
            return obj
    if copy is not None and not copy:
        raise InvalidArgumentError("asarray must copy, unless given a tensor that is as asked")
    if type(obj) is not np.ndarray and (
        isinstance(obj, Tensor) or holds_tensors(obj) or is_cuda_array(obj)
    ):
        x = tensor_of(obj)
        if dtype is not None and dtype != x.dtype:
            x = apply(manipulation.astype, x, dtype=dtype, device=x.device)
        elif copy:
            x = copy_of(x)
        return Tensor(dispatcher.move(x._value, device))
    target = placement.place([], device)
    if target.is_local_cpu and not scope.trace:
        return Tensor(LocalValue.of(snapshot(obj, dtype), target))
    if isinstance(target, dispatcher.InterceptingDevice) and (value := target.upload(obj, dtype)):
        return Tensor(value)
    return Tensor(dispatcher.move(LocalValue.of(snapshot(obj, dtype)), target))


def known_shape(x: Tensor) -> tuple[int, ...]:
    """Return a shape that is needed as numbers."""
    if None in (shape := x.shape):
        raise FailedPreconditionError(
            f"this needs every length of {x._described.spec}, and one depends on data or differs "
            "between components"
        )
    return shape


def _gives_view(key: indexing.Key, indices: list[Any], x: Tensor) -> bool:
    """Whether NumPy's `x[key]` is a view. A 0-d tensor is like the scalars that NumPy returns."""
    for index in indices:
        if not isinstance(index, Tensor) or index.ndim or index.dtype.kind == "b":
            return False
    for item in key:
        if type(item) is not int and item != indexing.TENSOR:
            return True
    return len(key) != x.ndim


@functools.cache
def _numpy_protocols() -> ModuleType:
    """NumPy's functions are made of the array namespace's, which imports this module."""
    return importlib.import_module("ringleader.client.array.numpy_api.protocols")


def _is_rare_operand(other: Any, tensor: Tensor) -> bool:
    return (
        dtypes.is_string(tensor.dtype) if isinstance(other, str | bytes) else is_cuda_array(other)
    )
