"""Sorting and searching, with NaN where NumPy puts it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import OpDef
from ringleader.runtime.gpu.elementwise import in_common


def position_of(op: OpDef, extreme: OpDef, x: GpuArray, *, axis: Any, keepdims: bool) -> GpuArray:
    """Run `argmax` or `argmin`. Of several NaNs CuPy finds any, and NumPy the first."""
    if axis is None:
        x = cuda.cupy().asarray(x, order="C")  # CUB's block reductions count in memory's order.
    if x.dtype.kind in "biu":
        return op.kernel(x, axis=axis, keepdims=keepdims)
    is_extreme = (x == extreme.kernel(x, axis=axis, keepdims=True)) | np.isnan(x)
    return np.argmax(is_extreme, axis and axis[0], keepdims=keepdims)


def with_nan_last(op: OpDef) -> Callable[..., GpuArray]:
    """Return the kernel of a sort. CuPy's goes by bits, so a NaN with its sign set comes first."""

    def kernel(x: GpuArray, **attributes: Any) -> GpuArray:
        if not x.size:
            return x
        if x.dtype.kind not in "biu":
            x = x.copy()
            np.copyto(x, np.nan, where=np.isnan(x), casting="unsafe")
        return op.kernel(x, **attributes)

    return kernel


def searchsorted(x: GpuArray, wanted: GpuArray, *, side: Any) -> GpuArray:
    """CuPy would compare two dtypes by the rules of C++."""
    x, wanted = in_common(x, wanted, at_least=x.dtype)
    return np.searchsorted(x, wanted, side)
