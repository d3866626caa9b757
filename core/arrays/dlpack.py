"""Shares arrays with other libraries through DLPack, bfloat16 ones included."""

import ctypes
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.arrays import array_likes, torch_tensors
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidBufferError, InvalidTypeError

CPU, CUDA = 1, 2  # DLDeviceType.
_UINT, _BFLOAT = 1, 4  # DLDataTypeCode.
_READ_ONLY = 1  # Among the flags of a DLManagedTensorVersioned.


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    ]


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> _Tensor | None:
    if (name := _name_of(capsule)) not in (b"dltensor", b"dltensor_versioned"):
        return None
    address = _pointer_of(capsule, name)
    legacy = name == b"dltensor"
    return _Tensor.from_address(address) if legacy else _Versioned.from_address(address).tensor


def is_read_only(capsule: Any) -> bool:
    """Whether a capsule's producer forbids writing to its memory."""
    if (name := _name_of(capsule)) != b"dltensor_versioned":
        return False
    return bool(_Versioned.from_address(_pointer_of(capsule, name)).flags & _READ_ONLY)


def mark_read_only(capsule: Any) -> None:
    """Forbid writing to a capsule's memory, if its version has a way to."""
    if (name := _name_of(capsule)) == b"dltensor_versioned":
        _Versioned.from_address(_pointer_of(capsule, name)).flags |= _READ_ONLY


def _relabel(tensor: _Tensor | None, old: int, new: int) -> bool:
    """Change the type code of a tensor's 16-bit elements, and return whether it was `old`."""
    if tensor is None or (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True


def export(array: Array, **options: Any) -> Any:
    """Return a capsule, given the options of `__dlpack__`."""
    bfloat16 = dtypes.is_bfloat16(array.dtype)
    try:
        capsule = (array.view(np.uint16) if bfloat16 else array).__dlpack__(**options)
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidBufferError(f"cannot export a {array.dtype} tensor: {error}") from None
    if bfloat16:
        _relabel(_tensor_in(capsule), _UINT, _BFLOAT)
    return capsule


class _Relabelled:
    """A producer whose bfloat16 tensors claim to be uint16, which NumPy will accept."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.was_bfloat16 = self.was_null = False

    def __dlpack__(self, **options: Any) -> Any:
        try:
            capsule = self._producer.__dlpack__(**options)
        except TypeError:  # Before version 1.0 there were no options, and never a copy.
            capsule = self._producer.__dlpack__()
        tensor = _tensor_in(capsule)
        self.was_bfloat16 = _relabel(tensor, _BFLOAT, _UINT)
        self.was_null = tensor is not None and not tensor.data
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()


def as_array(value: Any, *, copy: bool | None = None) -> Array:
    """View an array of NumPy's or a DLPack producer as a plain array of any layout.

    With a `copy` of False, the producer may not give a copy instead.
    """
    if type(value) is np.ndarray:
        return value
    if torch_tensors.is_tensor(value):
        return import_from(torch_tensors.in_memory(value, may_copy=False))
    array_likes.check(value)
    return np.asarray(value) if isinstance(value, np.ndarray) else import_from(value, copy)


def import_from(value: Any, copy: bool | None = None) -> Array:
    """View the memory that a producer exports, whatever else the producer holds."""
    producer, name = _Relabelled(value), type(value).__name__
    try:
        array = np.from_dlpack(producer, copy=copy)
    except (BufferError, RuntimeError) as error:
        raise InvalidTypeError(f"cannot read a {name} through DLPack: {error}") from None
    # For a null pointer, NumPy allocates memory and leaves it unfilled.
    if producer.was_null and array.size:
        raise InvalidTypeError(f"this {name} has no memory of its own: pass a plain array")
    return array.view(dtypes.named("bfloat16")) if producer.was_bfloat16 else array
