"""The element types that tensors may have."""

import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ringleader.core.errors import InvalidTypeError
from ringleader.core.text import quoted

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32: DType = np.dtype(np.float32)

_BY_NAME: dict[str, DType] = {d.name: d for d in map(np.dtype, "?bhilBHILefdgFDG")}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}
# NumPy names a fixed-width string by its size in bits.
_STRING = re.compile(r"(str|bytes)([1-9][0-9]{0,8})")


def is_bfloat16(dtype: DType) -> bool:
    """Whether `dtype` is bfloat16, which to NumPy is neither floating-point nor a number."""
    return dtype.type.__name__ == "bfloat16"


def is_string(dtype: DType) -> bool:
    """Whether `dtype` holds text or bytes, of a fixed width."""
    return dtype.kind in "US"


def named(name: str) -> DType:
    """Return the supported dtype with this name."""
    if name == "bfloat16":
        # Importing it takes longer than all of ringleader does, so only its users pay.
        import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if name in _BY_NAME:
        return _BY_NAME[name]
    if match := _STRING.fullmatch(name):
        kind, bits = ("U", 32) if match[1] == "str" else ("S", 8)
        if int(match[2]) % bits == 0:
            return np.dtype(f"{kind}{int(match[2]) // bits}")
    raise InvalidTypeError(f"dtype {quoted(name)} is not supported: use numbers, bools or strings")


def name_of(dtype: DType) -> str:
    """Return `dtype.name`, many times faster."""
    return _NAMES.get(dtype) or ("bfloat16" if is_bfloat16(dtype) else dtype.name)


def as_dtype(value: Any) -> DType:
    """Return the supported dtype, in this machine's byte order, that `value` names."""
    if isinstance(value, str) and value == "bfloat16":
        return named(value)
    try:
        return named(name_of(np.dtype(value)))
    except InvalidTypeError:
        raise
    except (TypeError, ValueError, SyntaxError):
        raise InvalidTypeError(f"{quoted(value)} is not a dtype") from None


def is_inexact(dtype: DType) -> bool:
    """Whether `dtype` is a real or complex floating-point type."""
    return dtype.kind in "fc" or is_bfloat16(dtype)


def accumulator(dtype: DType) -> DType:
    """Return the dtype for partial results: the half types lose too much to hold their own."""
    return FLOAT32 if dtype.itemsize == 2 and is_inexact(dtype) else dtype


def is_packed(array: Array) -> bool:
    """Whether `array` is contiguous, aligned, and of a supported dtype in native byte order."""
    flags, dtype = array.flags, array.dtype
    supported = dtype in _NAMES or ((is_bfloat16(dtype) or is_string(dtype)) and dtype.isnative)
    return flags.c_contiguous and flags.aligned and supported


def packed(array: Array) -> Array:
    """Return `array` if it is packed, and otherwise a copy that is."""
    return array if is_packed(array) else np.array(array, as_dtype(array.dtype), order="C")


def bytes_of(array: Array) -> memoryview:
    """View a contiguous array's memory. Unlike `memoryview(array)`, it takes any dtype or shape."""
    return array.reshape(-1).view(np.uint8).data
