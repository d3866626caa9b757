"""Ops that make a tensor from a few numbers. A number whose dtype matters is a 0-d input."""

import numpy as np

from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.ops.calculus import same
from ringleader.core.ops.rules import new_tensor
from ringleader.core.ops.table import copying, define


def _full(value: Array, *, shape: Shape) -> Array:
    # `zeros` is faster, since fresh pages are zero already.
    return np.full(shape, value) if any(value.tobytes()) else np.zeros(shape, value.dtype)


def _arange(*, start: float, step: float, count: int, dtype: DType) -> Array:
    # Count in 64 bits: steps in a narrow dtype drift. The step is rounded as NumPy's is.
    numbers: Array = np.arange(count, dtype=np.int64 if isinstance(step, int) else np.float64)
    numbers *= (start + step) - start if count > 1 else 0
    numbers += start
    return numbers.astype(dtype, copy=False)


def _linspace(start: Array, stop: Array, *, num: int, endpoint: bool, dtype: DType) -> Array:
    numbers: Array = np.linspace(start, stop, num, endpoint=endpoint)
    return (np.floor(numbers) if dtype.kind in "iu" else numbers).astype(dtype, copy=False)


full = copying("full", _full, lambda value, *, shape: new_tensor(value.dtype, shape), same)
arange = define("arange", _arange, lambda *, start, step, count, dtype: new_tensor(dtype, (count,)))
linspace = define(
    "linspace",
    _linspace,
    lambda *ends, num, endpoint, dtype: new_tensor(dtype, (num,)),
    lambda xp, g, y, start, stop, num, endpoint, **_: g * xp.linspace(1, 0, num, endpoint=endpoint),
    lambda xp, g, y, start, stop, num, endpoint, **_: g * xp.linspace(0, 1, num, endpoint=endpoint),
    linear=True,
)
eye = define(
    "eye",
    lambda *, shape, k, dtype: np.eye(shape[0], shape[1], k, dtype),
    lambda *, shape, k, dtype: new_tensor(dtype, shape),
)
