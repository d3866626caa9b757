"""Functions about dtypes."""

import dataclasses
from typing import Any

import numpy as np

from ringleader.client.dispatch import placement
from ringleader.client.tensors.operands import SCALARS, scalar_dtype
from ringleader.client.tensors.tensor import Tensor, apply
from ringleader.core import cuda
from ringleader.core.dtypes import DType, as_dtype, is_bfloat16, is_inexact
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import manipulation
from ringleader.core.ops.rules import promote
from ringleader.core.text import listing, quoted

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


@dataclasses.dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating-point dtype, or of each part of a complex one."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclasses.dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    is_array = isinstance(value, Tensor | np.ndarray | np.generic) or cuda.is_cupy(value)
    return as_dtype(value.dtype if is_array else value)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Convert each element. Without `copy`, a tensor that needs no change is returned as it is."""
    dtype = as_dtype(dtype)
    unchanged = isinstance(x, Tensor) and x.dtype == dtype and not copy
    if unchanged and (device is None or placement.place([], device) == x.device):
        return x  # type: ignore[no-any-return]
    return apply(manipulation.astype, x, dtype=dtype, device=device)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion would turn `from_` into `to`."""
    source, target = _dtype_of(from_), as_dtype(to)
    try:
        return bool(promote(source, target) == target)
    except InvalidTypeError:
        return False


def finfo(type: Any, /) -> FloatInfo:
    """Return the limits of a floating-point dtype or tensor."""
    if not is_inexact(dtype := _dtype_of(type)):
        raise InvalidTypeError(f"{dtype} is not a floating-point dtype")
    if is_bfloat16(dtype):
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype)
    info = np.finfo(dtype)
    limits = (info.eps, info.max, info.min, info.smallest_normal)
    eps, largest, least, smallest_normal = map(float, limits)
    return FloatInfo(info.bits, eps, largest, least, smallest_normal, info.dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """Return the limits of an integer dtype or tensor."""
    if (dtype := _dtype_of(type)).kind not in "iu":
        raise InvalidTypeError(f"{dtype} is not an integer dtype")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, int(info.max), int(info.min), dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is a given one, of a kind such as "integral", or any of a tuple of these."""
    dtype = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(dtype == as_dtype(kind))
    if kind not in _KINDS:
        raise InvalidArgumentError(f"the kind must be one of {listing(_KINDS)}, not {quoted(kind)}")
    return ("f" if is_bfloat16(dtype) else dtype.kind) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that tensors, dtypes and Python numbers promote to."""
    dtypes = [_dtype_of(each) for each in arrays_and_dtypes if type(each) not in SCALARS]
    if not dtypes:
        raise InvalidArgumentError("result_type needs at least one tensor or dtype")
    dtype = promote(*dtypes)
    for number in (each for each in arrays_and_dtypes if type(each) in SCALARS):
        dtype = scalar_dtype(number, dtype)
    return dtype
