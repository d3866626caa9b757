"""Ops that make a tensor from a few numbers. The numbers are 0-d inputs, so they keep a dtype."""

import math

import numpy as np

from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops.rules import new_tensor
from ringleader.core.ops.table import Spec, define


def _full(value: Array, *, shape: Shape) -> Array:
    # The kernel hands out zeroed pages for nothing.
    return np.full(shape, value) if any(value.tobytes()) else np.zeros(shape, value.dtype)


def _arange(*, start: float, stop: float, step: float, dtype: DType) -> Array:
    # Count in 64 bits: NumPy's steps in a narrow dtype drift.
    return np.arange(start, stop, step).astype(dtype, copy=False)


def _arange_rule(*, start: float, stop: float, step: float, dtype: DType) -> Spec:
    if step == 0 or not math.isfinite(steps := (stop - start) / step):
        raise InvalidArgumentError(f"cannot count from {start} to {stop} in steps of {step}")
    return new_tensor(dtype, (max(math.ceil(steps), 0),))


def _linspace(start: Array, stop: Array, *, num: int, endpoint: bool, dtype: DType) -> Array:
    return np.linspace(start, stop, num, endpoint=endpoint).astype(dtype, copy=False)


full = define("full", _full, lambda value, *, shape: new_tensor(value.dtype, shape))
arange = define("arange", _arange, _arange_rule)
linspace = define(
    "linspace", _linspace, lambda *ends, num, endpoint, dtype: new_tensor(dtype, (num,))
)
eye = define(
    "eye",
    lambda *, shape, k, dtype: np.eye(shape[0], shape[1], k, dtype),
    lambda *, shape, k, dtype: new_tensor(dtype, shape),
)
