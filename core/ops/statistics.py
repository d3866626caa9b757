"""Ops that reduce along axes."""

import numpy as np

from ringleader.core.dtypes import Array, DType, accumulator
from ringleader.core.ops.rules import axes_of, require_castable
from ringleader.core.ops.table import Spec, define


def _sum_dtype(given: DType | None, of: DType) -> DType:
    if given is not None:
        return given
    return np.dtype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(of.kind, of))


def _sum(x: Array, *, axis: tuple[int, ...] | None, dtype: DType | None, keepdims: bool) -> Array:
    dtype = _sum_dtype(dtype, x.dtype)
    total: Array = np.sum(x, axis, accumulator(dtype), keepdims=keepdims)
    return total.astype(dtype, copy=False)


def _sum_rule(
    x: Spec, *, axis: tuple[int, ...] | None, dtype: DType | None, keepdims: bool
) -> Spec:
    require_castable(x, _sum_dtype(dtype, x.dtype))
    summed = axes_of(x, axis)
    shape = [1 if i in summed else n for i, n in enumerate(x.shape) if keepdims or i not in summed]
    return Spec(_sum_dtype(dtype, x.dtype), tuple(shape))


sum = define("sum", _sum, _sum_rule)
