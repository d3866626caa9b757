"""Casts and arithmetic, where CuPy's answers are not NumPy's."""

from typing import Any

import numpy as np

from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import FLOAT32, DType, is_bfloat16, is_inexact
from ringleader.core.ops import elementwise
from ringleader.core.ops.rules import promote


def cast(x: GpuArray, dtype: DType) -> GpuArray:
    """Return `x` in a dtype, copying it only if need be."""
    # CuPy gives some indices as `long long`, which equals int64 without being it.
    if x.dtype.num == dtype.num:
        return x
    if is_bfloat16(x.dtype) or is_bfloat16(dtype):
        x = x.astype(FLOAT32, copy=False)
    if is_inexact(x.dtype) and dtype.kind in "iu" and dtype.itemsize < 8:
        x = x.astype(np.int64)  # So that -1.0 wraps around as on a CPU. CUDA would saturate.
    return x.astype(dtype, copy=x.dtype.num != dtype.num)


def in_common(*arrays: GpuArray, at_least: DType) -> list[GpuArray]:
    """Cast arrays to one dtype, so that CuPy's own promotion has nothing to decide."""
    dtype = promote(at_least, *{x.dtype for x in arrays})
    return [cast(x, dtype) for x in arrays]


def floor_divide(a: GpuArray, b: GpuArray) -> GpuArray:
    """CuPy floors the rounded quotient, so that its 1 // 0.1 is 10 where Python's is 9."""
    if a.dtype.kind == "u":
        return elementwise.floor_divide.kernel(a, b)
    if a.dtype.kind == "i":
        # C++ does not define the least integer divided by -1.
        return np.where(b == -1, -a, elementwise.floor_divide.kernel(a, _not_minus_one(b)))
    quotient, rest = a / b, np.fmod(a, b)
    exact = (a - rest) / b - _differ_in_sign(rest, b)
    whole = np.floor(exact)
    whole = np.copysign(whole + (exact - whole > 0.5), quotient)
    return np.where(np.isfinite(a) & np.isfinite(b) & (b != 0), whole, quotient)


def remainder(a: GpuArray, b: GpuArray) -> GpuArray:
    """CuPy subtracts a rounded multiple of `b`, which leaves no digit of a large `a` right."""
    if a.dtype.kind in "iu":
        return elementwise.remainder.kernel(a, _not_minus_one(b) if a.dtype.kind == "i" else b)
    rest = np.fmod(a, b)
    return np.copysign(np.where(_differ_in_sign(rest, b), rest + b, rest), b)


def _not_minus_one(divisor: GpuArray) -> GpuArray:
    return np.where(divisor == -1, -divisor, divisor)


def _differ_in_sign(rest: GpuArray, divisor: GpuArray) -> GpuArray:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def pow(a: GpuArray, b: GpuArray) -> GpuArray:
    """CuPy gives an integer to a negative power as 0."""
    if b.dtype.kind == "i" and a.size and (b < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    return np.power(a, b)


def shift(ufunc: Any, a: GpuArray, b: GpuArray) -> GpuArray:
    """C++ does not define a count that is negative or too large. NumPy shifts every bit out."""
    most = 8 * a.itemsize - 1
    fits = (b >= 0) & (b <= most)
    return np.where(fits, ufunc(a, b & most), ufunc(ufunc(a, most), 1))
