"""Functions that make tensors. Each places its result on `device`, or else as any op would."""

import math
import numbers
from typing import Any

import numpy as np

from ringleader.client.array.arguments import diagonal_offset, dtype_or
from ringleader.client.array.manipulation import broadcast_arrays, expand_dims
from ringleader.client.dispatch import placement
from ringleader.client.dispatch.gpu_values import BorrowedGpuValue
from ringleader.client.dispatch.values import BorrowedValue
from ringleader.client.tensors.operands import borrow, is_cuda_array, snapshot
from ringleader.client.tensors.tensor import Tensor, apply, asarray, copy_of, tensor_of
from ringleader.core.arguments import integer, integers
from ringleader.core.arrays import dlpack
from ringleader.core.dtypes import DType, as_dtype
from ringleader.core.errors import InvalidArgumentError, InvalidBufferError, InvalidTypeError
from ringleader.core.ops import calculus, creation, manipulation
from ringleader.core.ops.rules import require_castable
from ringleader.core.text import quoted


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Make a tensor of a CPU or CUDA array. On its own device it shares the memory, unless `copy`.

    The tensor and the array then see each other's writes, and each op takes a snapshot.
    """
    if not hasattr(x, "__dlpack__"):
        raise InvalidTypeError(f"a {type(x).__name__} does not support DLPack")
    if isinstance(x, Tensor):
        if copy is False and placement.place([], device or x.device) != x.device:
            raise InvalidBufferError(f"a tensor cannot leave {x.device} without a copy")
        return asarray(x, device=device or x.device, copy=copy)
    if is_cuda_array(x):
        borrowed = borrow(x, may_copy=copy is not False)
        memory, target = borrowed.memory, placement.place([borrowed], device)
        if target == borrowed.device and not copy:
            return Tensor(BorrowedGpuValue(memory, target, borrowed.writable))
    else:
        memory, target = dlpack.as_array(x), placement.place([], device)
        if target.is_local_cpu and as_dtype(memory.dtype) == memory.dtype and not copy:
            return Tensor(BorrowedValue(memory, target))
    if copy is False:
        raise InvalidBufferError(f"this array cannot reach {target} without a copy")
    return asarray(memory, device=target)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor with one value everywhere."""
    value = _filling(fill_value, None if dtype is None else as_dtype(dtype))
    return apply(creation.full, value, shape=integers(shape, "shape"), device=device)


def _filling(fill_value: Any, dtype: DType | None) -> Any:
    if isinstance(fill_value, Tensor):
        value: Any = asarray(fill_value, dtype=dtype, device=fill_value.device)
    else:
        value = snapshot(fill_value, dtype)
    if value.ndim:
        raise InvalidArgumentError(f"fill_value must be one number, not shape {value.shape}")
    return value


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor of zeros."""
    return full(shape, 0, dtype=dtype_or(dtype), device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor of ones."""
    return full(shape, 1, dtype=dtype_or(dtype), device=device)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor whose values do not matter. They are zeros, never another client's data."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(x: Tensor, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor like `x` with one value everywhere."""
    like = x._described if isinstance(x, Tensor) else tensor_of(x)._value
    dtype, target = dtype_or(dtype, like.dtype), placement.place([like], device)
    # A sharded one is split as `x` is.
    if like.spec.known and not (like.is_sharded and like.device is target):
        return full(like.spec.shape, fill_value, dtype=dtype, device=target)
    return apply(calculus.broadcast_like, _filling(fill_value, dtype), x, device=target)


def zeros_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor of zeros like `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor of ones like `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Make a tensor like `x` whose values do not matter."""
    return zeros_like(x, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Tensor:
    """Count from `start` up to but not including `stop`, or from 0 if given one number."""
    given = [_number(n) for n in ((0, start, step) if stop is None else (start, stop, step))]
    if not all(isinstance(number, numbers.Real) for number in given):
        raise InvalidTypeError(f"arange takes real numbers, not {quoted(given)}")
    whole = all(isinstance(number, numbers.Integral) for number in given)
    start, stop, step = map(int if whole else float, given)
    if step == 0 or not math.isfinite((stop - start) / step):
        raise InvalidArgumentError(f"cannot count from {start} to {stop} in steps of {step}")
    count = max(0, int(-((start - stop) // step)) if whole else math.ceil((stop - start) / step))
    dtype = dtype_or(dtype, np.int64 if whole else np.float64)
    if whole and dtype.kind in "iu":
        limits, ends = np.iinfo(dtype), (start, start + (count - 1) * step)
        if count and not all(limits.min <= n <= limits.max for n in ends):
            raise InvalidArgumentError(f"{dtype} cannot count from {start} to {stop}")
        # The kernel's 64 bits wrap around to the right answer.
        start, step = ((int(n) + 2**63) % 2**64 - 2**63 for n in (start, step))
    else:
        start, step = float(start), float(step)
    return apply(creation.arange, start=start, step=step, count=count, dtype=dtype, device=device)


def _number(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    value._check_untracked()
    return value._item()


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    """Make `num` evenly spaced numbers from `start` to `stop`."""
    specs = [tensor_of(end)._value.spec for end in (start, stop)]
    if any(spec.ndim for spec in specs):
        raise InvalidArgumentError("linspace takes one number for each end")
    wide = np.result_type(np.float64, *(spec.dtype for spec in specs if spec.dtype.kind == "c"))
    ends = [_filling(end, wide) for end in (start, stop)]
    dtype, num = dtype_or(dtype, wide), integer(num, "num")
    require_castable(wide, dtype)
    return apply(
        creation.linspace, *ends, num=num, endpoint=bool(endpoint), dtype=dtype, device=device
    )


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Tensor:
    """Make a matrix with ones on diagonal `k` and zeros elsewhere."""
    shape = integers([n_rows, n_rows if n_cols is None else n_cols], "the shape")
    k = diagonal_offset(k, "k")
    return apply(creation.eye, shape=shape, k=k, dtype=dtype_or(dtype), device=device)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return each vector's coordinates on their grid. With "xy" the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', not {quoted(indexing)}")
    vectors, places = [*map(tensor_of, arrays)], list(range(len(arrays)))
    if any(vector.ndim != 1 for vector in vectors):
        raise InvalidArgumentError("meshgrid takes vectors")
    if indexing == "xy":
        places[:2] = places[1::-1]
    pairs = zip(vectors, places, strict=True)
    grid = broadcast_arrays(*(expand_dims(x, [i for i in places if i != own]) for x, own in pairs))
    return tuple(map(copy_of, grid))


def tril(x: Any, /, *, k: int = 0) -> Tensor:
    """Clear each matrix above diagonal `k`."""
    return apply(manipulation.tril, x, k=diagonal_offset(k, "k"))


def triu(x: Any, /, *, k: int = 0) -> Tensor:
    """Clear each matrix below diagonal `k`."""
    return apply(manipulation.triu, x, k=diagonal_offset(k, "k"))
