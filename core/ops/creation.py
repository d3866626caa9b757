"""Ops that make a tensor from a few numbers. A number whose dtype matters is a 0-d input.

With `rows`, a start and a stop, an op makes only those rows of the tensor, for a shard of it.
"""

import functools
from typing import Any, TypeAlias

import numpy as np

from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.ops.calculus import same
from ringleader.core.ops.rules import new_tensor
from ringleader.core.ops.table import Spec, copying, define

Rows: TypeAlias = tuple[int, int] | None


def new_rows(dtype: DType, shape: Shape, rows: Rows) -> Spec:
    """Check a new tensor's dtype and shape, and return the spec of the rows that are made."""
    whole = new_tensor(dtype, shape)
    return Spec(dtype, (rows[1] - rows[0], *shape[1:])) if rows else whole


def _full(value: Array, *, shape: Shape) -> Array:
    # `zeros` is faster, since fresh pages are zero already.
    return np.full(shape, value) if any(value.tobytes()) else np.zeros(shape, value.dtype)


def arange_in(
    library: Any, *, start: float, step: float, count: int, dtype: DType, rows: Rows = None
) -> Array:
    """The kernel of `arange`, in NumPy or CuPy."""
    # Count in 64 bits: steps in a narrow dtype drift. The step is rounded as NumPy's is.
    wide = np.int64 if isinstance(step, int) else np.float64
    numbers: Array = library.arange(*(rows or (0, count)), dtype=wide)
    numbers *= (start + step) - start if count > 1 else 0
    numbers += start
    return numbers.astype(dtype, copy=False)


def _linspace(
    start: Array, stop: Array, *, num: int, endpoint: bool, dtype: DType, rows: Rows = None
) -> Array:
    """Round as `numpy.linspace` does, which cannot make a part."""
    first, last = rows or (0, num)
    numbers, steps = np.arange(first, last, dtype=start.dtype, like=start), num - endpoint
    if steps < 1:
        numbers *= stop - start
    elif step := (stop - start) / steps:
        numbers *= step
    else:  # The step may have underflowed.
        numbers /= steps
        numbers *= stop - start
    numbers += start
    if endpoint and last == num > 1:
        numbers[-1:] = stop
    if dtype.kind in "iu":
        np.floor(numbers, out=numbers)
    return numbers.astype(dtype, copy=False)


def eye_in(library: Any, *, shape: Shape, k: int, dtype: DType, rows: Rows = None) -> Any:
    """The kernel of `eye`, in NumPy or CuPy."""
    first, last = rows or (0, shape[0])
    return library.eye(last - first, shape[1], k + first, dtype)


def _ramp(xp: Any, *ends: int, num: int, endpoint: bool, rows: Rows = None, **_: Any) -> Any:
    """Return how much each number of a linspace depends on the end that is 1 in `ends`."""
    settings = {"num": num, "endpoint": endpoint, "dtype": np.dtype(np.float64), "rows": rows}
    return xp.apply(linspace, *np.array(ends, np.float64), **settings)


full = copying("full", _full, lambda value, *, shape: new_tensor(value.dtype, shape), same)
arange = define(
    "arange",
    functools.partial(arange_in, np),
    lambda *, start, step, count, dtype, rows=None: new_rows(dtype, (count,), rows),
)
linspace = define(
    "linspace",
    _linspace,
    lambda *ends, num, endpoint, dtype, rows=None: new_rows(dtype, (num,), rows),
    lambda xp, g, y, start, stop, **attributes: g * _ramp(xp, 1, 0, **attributes),
    lambda xp, g, y, start, stop, **attributes: g * _ramp(xp, 0, 1, **attributes),
    linear=True,
)
eye = define(
    "eye",
    functools.partial(eye_in, np),
    lambda *, shape, k, dtype, rows=None: new_rows(dtype, shape, rows),
)
