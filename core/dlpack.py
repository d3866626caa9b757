"""Shares arrays with other libraries through DLPack, bfloat16 ones included."""

import ctypes
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidBufferError, InvalidTypeError

_UINT, _BFLOAT = 1, 4  # DLDataTypeCode.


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


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of a capsule's 16-bit elements, and return whether it was `old`."""
    if (name := _name_of(capsule)) not in (b"dltensor", b"dltensor_versioned"):
        return False
    address = _pointer_of(capsule, name)
    legacy = name == b"dltensor"
    tensor = _Tensor.from_address(address) if legacy else _Versioned.from_address(address).tensor
    if (tensor.code, tensor.bits) != (old, 16):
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
        _relabel(capsule, _UINT, _BFLOAT)
    return capsule


class _Relabelled:
    """A producer whose bfloat16 tensors claim to be uint16, which NumPy will accept."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.was_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        self.was_bfloat16 = _relabel(capsule, _BFLOAT, _UINT)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()


def as_array(value: Any) -> Array:
    """View an array, scalar, list or DLPack producer as a NumPy array of any layout."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        if isinstance(value, np.ma.MaskedArray):
            raise InvalidTypeError("a masked array would lose its mask: use its .filled()")
        return np.asarray(value)
    if hasattr(value, "is_neg") and value.is_neg():
        # torch keeps this sign as a flag, which it leaves out of the export.
        raise InvalidTypeError("the tensor is a negated view: use its .resolve_neg()")
    producer = _Relabelled(value)
    try:
        array = np.from_dlpack(producer)
    except (BufferError, RuntimeError) as error:
        raise InvalidTypeError(
            f"cannot read a {type(value).__name__} through DLPack: {error}"
        ) from None
    return array.view(dtypes.named("bfloat16")) if producer.was_bfloat16 else array
