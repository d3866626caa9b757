"""Products of matrices and of vectors."""

import math

import numpy as np

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import accumulator
from ringleader.core.errors import UnimplementedError
from ringleader.core.ops import linalg

# CuPy's kernel for integers has a block for each 128 rows, and CUDA allows 65,535 along that axis.
MAX_INTEGER_ROWS = 128 * 65535
# CuPy casts sides and numbers of matrices to cuBLAS's `int`, unchecked.
_MAX_COUNT = 2**31 - 1
# CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION. Without it partial sums may be of a half type.
_SUM_IN_FLOAT32 = 16
# The first compute capability whose tensor cores take both half types.
_AMPERE = 80


def matmul(a: GpuArray, b: GpuArray) -> GpuArray:
    """Multiply operands of one dtype."""
    if a.dtype.kind in "biu" and a.ndim > 1 and a.shape[-2] > MAX_INTEGER_ROWS:
        starts = range(0, a.shape[-2], MAX_INTEGER_ROWS)
        parts = [np.matmul(a[..., i : i + MAX_INTEGER_ROWS, :], b) for i in starts]
        return np.concatenate(parts, -2 if b.ndim > 1 else -1)
    matrices = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    if a.ndim + b.ndim > 2 and max(matrices, *a.shape, *b.shape) > _MAX_COUNT:
        raise UnimplementedError(
            f"a GPU cannot multiply shapes {a.shape} and {b.shape}, since cuBLAS counts only "
            f"to {_MAX_COUNT}. Multiply them in parts"
        )
    if _suits_tensor_cores(a, b):
        return _half_product(a, b)
    return linalg.matmul.kernel(a, b)


def _suits_tensor_cores(a: GpuArray, b: GpuArray) -> bool:
    """CuPy gives cuBLAS a half type only for two matrices whose product has several elements."""
    if accumulator(a.dtype) == a.dtype or not a.ndim == b.ndim == 2:
        return False
    return a.shape[0] * b.shape[1] > 1 and int(a.device.compute_capability) >= _AMPERE


def _half_product(a: GpuArray, b: GpuArray) -> GpuArray:
    """Sum in float32 and round once, as a CPU does, but with no float32 copies of the operands."""
    cublas, handle = cuda.cupy().cuda.cublas, a.device.cublas_handle
    mode = cublas.getMathMode(handle)  # The program's products on this thread use the same handle.
    cublas.setMathMode(handle, mode | _SUM_IN_FLOAT32)
    try:
        return np.matmul(a, b)
    finally:
        cublas.setMathMode(handle, mode)


def vecdot(a: GpuArray, b: GpuArray) -> GpuArray:
    """CuPy has none."""
    return np.sum(a.conj() * b, -1, a.dtype)
