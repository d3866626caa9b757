"""Functions that make tensors. Each places its result on `device`, or else as any op would."""

import numbers
from typing import Any

import numpy as np

from ringleader.client import dispatch
from ringleader.client.array.arguments import dtype_or, integers
from ringleader.client.tensor import Tensor, apply, snapshot, value_of
from ringleader.client.values import LocalValue
from ringleader.core.dtypes import as_dtype
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import creation, manipulation
from ringleader.core.text import quoted


def asarray(
    obj: Any, /, *, dtype: Any = None, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """Make a tensor of what an array, a number or nested lists hold now."""
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Tensor):
        if dtype is not None and dtype != obj.dtype:
            return apply(manipulation.astype, obj, dtype=dtype, device=device)
        return Tensor(dispatch.move(obj._value, device))
    if copy is False:
        raise InvalidArgumentError("asarray must copy anything that is not already a tensor")
    target = dispatch.place([], device)
    if target.is_local:
        return Tensor(LocalValue.of(snapshot(obj, dtype), target))
    return Tensor(dispatch.move(LocalValue.of(snapshot(obj, dtype)), target))


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor with one value everywhere."""
    value = snapshot(fill_value, None if dtype is None else as_dtype(dtype))
    if value.ndim:
        raise InvalidArgumentError(f"fill_value must be one number, not shape {value.shape}")
    return apply(creation.full, value, shape=integers(shape, "shape"), device=device)


def zeros(shape: Any, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor of zeros."""
    return full(shape, 0, dtype=dtype_or(dtype), device=device)


def ones(shape: Any, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor of ones."""
    return full(shape, 1, dtype=dtype_or(dtype), device=device)


def empty(shape: Any, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor whose values do not matter. They are zeros, never another client's data."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(
    x: Tensor, /, fill_value: Any, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Make a tensor like `x` with one value everywhere."""
    like = value_of(x)
    dtype, target = dtype_or(dtype, like.spec.dtype), dispatch.place([like], device)
    return full(like.spec.shape, fill_value, dtype=dtype, device=target)


def zeros_like(x: Tensor, /, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor of zeros like `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor of ones like `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Tensor, /, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Make a tensor like `x` whose values do not matter."""
    return zeros_like(x, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Count from `start` up to but not including `stop`, or from 0 if given one number."""
    given = (0, start, step) if stop is None else (start, stop, step)
    if not all(isinstance(number, numbers.Real) for number in given):
        raise InvalidTypeError(f"arange takes real numbers, not {quoted(given)}")
    whole = all(isinstance(number, numbers.Integral) for number in given)
    start, stop, step = map(int if whole else float, given)
    dtype = dtype_or(dtype, np.int64 if whole else np.float64)
    return apply(creation.arange, start=start, stop=stop, step=step, dtype=dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Make `num` evenly spaced numbers from `start` to `stop`."""
    ends = snapshot([start, stop])
    if ends.shape != (2,):
        raise InvalidArgumentError("linspace takes one number for each end")
    ends = ends.astype(np.result_type(ends, np.float64))
    dtype, (num,) = dtype_or(dtype, ends.dtype), integers([num], "num")
    return apply(
        creation.linspace, *ends, num=num, endpoint=bool(endpoint), dtype=dtype, device=device
    )


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Make a matrix with ones on diagonal `k` and zeros elsewhere."""
    shape = integers([n_rows, n_rows if n_cols is None else n_cols], "the shape")
    (k,) = integers([k], "k")
    return apply(creation.eye, shape=shape, k=k, dtype=dtype_or(dtype), device=device)
