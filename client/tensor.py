"""Tensor: an array on some device, as a Python object with operators."""

from __future__ import annotations

import importlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ringleader.client import callers, dispatch, exports, keys, ufuncs
from ringleader.client.constants import SCALARS, scalar_beside, snapshot
from ringleader.client.devices import placement
from ringleader.client.inference import predict_from
from ringleader.client.scopes import scope
from ringleader.client.values import BorrowedValue, LocalValue, RemoteValue, Value
from ringleader.client.views.bases import Base
from ringleader.client.views.steps import Step
from ringleader.client.views.view import View
from ringleader.client.views.writes import Write
from ringleader.core import dlpack, dtypes
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
)
from ringleader.core.ops import Dims, OpDef, elementwise, indexing, linalg, manipulation, rules
from ringleader.core.references import has_one_holder
from ringleader.core.text import quoted

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU = (1, 0)
_FOREVER = Deadline(None)
_HELD = (Value, View)
# Held to change which view a tensor has, and to take the view for anything but a read.
_viewing = threading.RLock()
# These have an answer even for an integer that the other operand's dtype cannot hold.
_ANY_INTEGER = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "divide"}


def _operator(op: OpDef, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor) and not reflected:
            return Tensor(dispatch.dispatch(op, (self._value, other._value), {})[0])
        if not isinstance(other, _OPERANDS) and not _are_strings(self, other):
            return NotImplemented  # type: ignore[no-any-return]
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


def _in_place(op: OpDef) -> Callable[[Tensor, Any], Tensor]:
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


def _unary(op: OpDef) -> Callable[[Tensor], Tensor]:
    return lambda self: apply(op, self)


class Tensor:
    """An array on a device. It may still be being computed, but its dtype and shape are known.

    Slices, transposes and reshapes are views, as in NumPy. An op that has been submitted never sees
    a later write. The functions of `ringleader.array` make tensors.
    """

    # Most tensors are never written or viewed, and hold just a value. The others hold a view.
    __slots__ = ("__weakref__", "_held", "_trace")

    def __init__(self, value: Value | View) -> None:
        if not isinstance(value, _HELD):
            raise InvalidTypeError("to make a tensor, use ringleader.array.asarray")
        self._held, self._trace = value, scope.trace

    @property
    def _value(self) -> Value:
        """What an op that is submitted now reads."""
        if type(held := self._held) is not View:
            return held  # type: ignore[return-value]
        value = held.read()
        if held.is_last:
            del held
            self._free_base()
        return value

    @property
    def _described(self) -> Value:
        """What has this tensor's dtype, shape and device, and costs no op to look at."""
        held = self._held
        return held.described() if type(held) is View else held  # type: ignore[return-value]

    @property
    def _operand(self) -> Value:
        """What a traced function is given: the value, or a variable's cell."""
        if isinstance(self._held, View) and self._held.base.is_variable and not self._held.steps:
            return self._held.base.value
        return self._value

    @property
    def _identity(self) -> Value:
        """Like `_operand`, but a variable's view gives what a tape last knew it by."""
        return held.identity() if isinstance(held := self._held, View) else held

    @property
    def _steps(self) -> int:
        """How many steps lead to this tensor from its base."""
        return len(held.steps) if isinstance(held := self._held, View) else 0

    @property
    def _view(self) -> View:
        with _viewing:
            if not isinstance(self._held, View):
                self._held = View(Base(self._held, self._trace))
            return self._held

    def _free_base(self) -> None:
        """Let go of a base that nothing else can see, unless another thread is using this view."""
        with _viewing:
            if has_one_holder(lambda: self._held) and self._view.is_last:
                self._held = self._view.rebased()

    def _store(self, write: Write) -> None:
        if self._view.is_last:
            self._view.read()
            self._free_base()
        self._view.write(write)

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
        value = self._fetched(deadline := Deadline(timeout))
        array = value.read(deadline)
        return array if isinstance(value, RemoteValue) and array.flags.writeable else array.copy()

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """Return a copy on a device. Workers copy it directly between themselves."""
        if stream is not None:
            raise InvalidArgumentError("there are no streams to choose from: use an Executor")
        source = tensor_of(self)
        moved = dispatch.move(source._value, device)
        return copy_of(source) if moved is source._value else Tensor(moved)

    def __getitem__(self, index: Any, /) -> Tensor:
        key, indices = keys.split(index)
        operands = indices and [tensor_of(each)._value for each in indices]
        if _gives_view(key, indices, self):
            return Tensor(self._view.child(Step(indexing.getitem, {"key": key}, operands)))
        inputs = [self._value, *operands]
        return Tensor(dispatch.dispatch(indexing.getitem, inputs, {"key": key})[0])

    def __setitem__(self, index: Any, value: Any, /) -> None:
        key, indices = keys.split(index)
        if isinstance(value, Tensor) and value._steps and not indices:
            step = Step(indexing.getitem, {"key": key}, indices)
            if self._view.leads_to(value._view, step):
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
        if op := ufuncs.operator_op(ufunc, method, inputs, options):
            return combine(op, *inputs)
        return ufuncs.call(Tensor, ufunc, method, inputs, options)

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
        can_mark = max_version is not None and max_version >= (1, 0)
        array = self.numpy() if copy else exports.to_dlpack(self._view, can_mark, copy is None)
        return dlpack.export(array, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return _DLPACK_CPU

    def __bool__(self, /) -> bool:
        return bool(self._item())

    def __int__(self, /) -> int:
        return int(self._item())

    def __float__(self, /) -> float:
        if scope.tapes and callers.computes(sys._getframe(1)):
            self._check_untracked()
        return float(self._item())

    def __complex__(self, /) -> complex:
        if scope.tapes and callers.computes(sys._getframe(1)):
            self._check_untracked()
        return complex(self._item())

    def __index__(self, /) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise InvalidTypeError(f"a tensor of {self._described.spec} cannot be an index")
        return int(self)

    def __format__(self, specification: str) -> str:
        return format(self._item(), specification) if specification else repr(self)

    def __copy__(self) -> Tensor:
        return copy_of(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[Callable[[Array], Tensor], tuple[Array]]:
        """Only the elements are kept, since a device means nothing outside its context."""
        self._check_untracked()
        is_plain = type(self) is Tensor
        return self.__array_namespace__().asarray if is_plain else type(self), (self.numpy(),)

    def __repr__(self) -> str:
        held = self._held
        shown = held.shown() if isinstance(held, View) else held
        return f"<{type(self).__name__} {shown.describe()}>"

    def _fetched(self, deadline: Deadline = _FOREVER) -> Value:
        """The value for a caller who is about to wait for it."""
        if not isinstance(self._held, View):
            return self._held
        value = self._view.fetched(deadline)
        self._free_base()
        return value

    def _check_untracked(self) -> None:
        if (scope.tapes or scope.trace) and dtypes.is_inexact(self.dtype):
            exports.check_untracked(self._identity)

    def _item(self) -> Any:
        if self.size not in (1, None):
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
    __and__ = _operator(elementwise.bitwise_and)
    __or__ = _operator(elementwise.bitwise_or)
    __xor__ = _operator(elementwise.bitwise_xor)
    __lshift__ = _operator(elementwise.bitwise_left_shift)
    __rshift__ = _operator(elementwise.bitwise_right_shift)

    __radd__ = _operator(elementwise.add, reflected=True)
    __rsub__ = _operator(elementwise.subtract, reflected=True)
    __rmul__ = _operator(elementwise.multiply, reflected=True)
    __rtruediv__ = _operator(elementwise.divide, reflected=True)
    __rfloordiv__ = _operator(elementwise.floor_divide, reflected=True)
    __rmod__ = _operator(elementwise.remainder, reflected=True)
    __rpow__ = _operator(elementwise.pow, reflected=True)
    __rmatmul__ = _operator(linalg.matmul, reflected=True)
    __rand__ = _operator(elementwise.bitwise_and, reflected=True)
    __ror__ = _operator(elementwise.bitwise_or, reflected=True)
    __rxor__ = _operator(elementwise.bitwise_xor, reflected=True)
    __rlshift__ = _operator(elementwise.bitwise_left_shift, reflected=True)
    __rrshift__ = _operator(elementwise.bitwise_right_shift, reflected=True)

    __iadd__ = _in_place(elementwise.add)
    __isub__ = _in_place(elementwise.subtract)
    __imul__ = _in_place(elementwise.multiply)
    __itruediv__ = _in_place(elementwise.divide)
    __ifloordiv__ = _in_place(elementwise.floor_divide)
    __imod__ = _in_place(elementwise.remainder)
    __ipow__ = _in_place(elementwise.pow)
    __imatmul__ = _in_place(linalg.matmul)
    __iand__ = _in_place(elementwise.bitwise_and)
    __ior__ = _in_place(elementwise.bitwise_or)
    __ixor__ = _in_place(elementwise.bitwise_xor)
    __ilshift__ = _in_place(elementwise.bitwise_left_shift)
    __irshift__ = _in_place(elementwise.bitwise_right_shift)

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
    return Tensor(dispatch.dispatch(op, [*map(value_of, operands)], attributes, device)[0])


def apply_all(op: OpDef, /, *operands: Any, device: Any = None, **attributes: Any) -> list[Tensor]:
    """Like `apply`, for an op with any number of outputs."""
    return [*map(Tensor, dispatch.dispatch(op, [*map(value_of, operands)], attributes, device))]


def view_of(op: OpDef, x: Any, /, **attributes: Any) -> Tensor:
    """Like `apply`, for an op that gives a view in NumPy."""
    if not isinstance(x, Tensor):
        return apply(op, x, **attributes)
    return Tensor(x._view.child(Step(op, attributes)))


def read_only(x: Tensor) -> Tensor:
    """Return a view that refuses writes."""
    view = x._view
    return Tensor(View(view.base, view.steps, view.layout._replace(writable=False)))


def combine(op: OpDef, x: Any, y: Any) -> Tensor:
    """Submit a binary op."""
    return Tensor(dispatch.dispatch(op, pair(x, y, op.name in _ANY_INTEGER), {})[0])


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
    if (
        isinstance(value, list | tuple)
        and operand.device is None
        and {operand.dtype.kind, dtype.kind} <= {"i", "u"}
    ):
        return LocalValue.of(snapshot(value, dtype))  # Python's integers must fit, as one would.
    return operand


def value_of(operand: Any) -> Value:
    """Return a tensor's value, or a snapshot of anything else."""
    if isinstance(operand, Tensor):
        return operand._value
    if holds_tensors(operand):
        return dispatch.dispatch(manipulation.stack, _items(operand), {"axis": 0})[0]
    return LocalValue.of(snapshot(operand))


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


def tensor_of(operand: Any) -> Tensor:
    """Return a tensor with what `operand` holds now, which no write to either will change."""
    value = value_of(operand)
    return copy_of(operand) if isinstance(value, BorrowedValue) else Tensor(value)


def copy_of(operand: Any) -> Tensor:
    """Like `tensor_of`, but with a value of its own, which a tape can tell from the original."""
    value = value_of(operand)
    device = value.device and placement.beside(value)
    return Tensor(dispatch.dispatch(manipulation.identity, [value], {}, device)[0])


def as_tensor(operand: Any) -> Tensor:
    """Like `tensor_of`, but a tensor is returned as it is, so that views can be made of it."""
    return operand if isinstance(operand, Tensor) else tensor_of(operand)


def holds_tensors(source: Any, depth: int = 64) -> bool:
    """Whether nested lists hold a tensor, which NumPy would fetch and hide from the tape."""
    if not isinstance(source, list | tuple) or not depth:
        return False
    kinds = set(map(type, source))
    if any(issubclass(kind, Tensor) for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return nested and any(holds_tensors(item, depth - 1) for item in source)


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


def _are_strings(tensor: Tensor, other: Any) -> bool:
    return isinstance(other, str | bytes) and dtypes.is_string(tensor.dtype)
