"""Helpers for ops' dtype and shape rules. All accept None for an unknown length."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ringleader.core.dtypes import (
    FLOAT32,
    Array,
    DType,
    accumulator,
    is_bfloat16,
    is_inexact,
    is_string,
)
from ringleader.core.encoding import MAX_DIMENSIONS
from ringleader.core.errors import InvalidArgumentError, InvalidAxisError, InvalidTypeError
from ringleader.core.ops.table import Dims, Spec
from ringleader.core.text import listing

# A value may be written into a tensor whose kind is at least as high. "V" is bfloat16.
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}


def promote(*dtypes: DType) -> DType:
    """Return the common dtype, as NumPy does, extended to bfloat16."""
    if any(map(is_string, dtypes)) and len({dtype.kind for dtype in dtypes}) > 1:
        raise InvalidTypeError(f"{listing(dtypes)} have no common dtype")
    bfloat16 = next(filter(is_bfloat16, dtypes), None)
    if bfloat16 is None:
        return np.result_type(*dtypes)
    if all(d == bfloat16 or (d.itemsize == 1 and not is_inexact(d)) for d in dtypes):
        return bfloat16
    return np.result_type(FLOAT32, *map(accumulator, dtypes))


def probe(kernel: Callable[..., Any], *inputs: Spec, **attributes: Any) -> DType:
    """Return a kernel's output dtype, by running it on single elements."""
    samples = [np.ones((1,) * x.ndim, x.dtype) for x in inputs]
    try:
        with np.errstate(all="ignore"):
            return np.asarray(kernel(*samples, **attributes)).dtype
    except InvalidTypeError:
        raise
    except TypeError:
        raise InvalidTypeError(f"not defined for {listing(x.dtype for x in inputs)}") from None


def widened(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Have a kernel compute the half types in float32, and round once."""

    def wide_kernel(*inputs: Array, **attributes: Any) -> Any:
        if 2 not in [x.itemsize for x in inputs]:
            return kernel(*inputs, **attributes)
        dtype = promote(*(x.dtype for x in inputs))
        result = kernel(*(x.astype(accumulator(dtype), copy=False) for x in inputs), **attributes)

        def narrowed(y: Array) -> Array:
            return y.astype(dtype, copy=False) if y.dtype == accumulator(dtype) else y

        return [*map(narrowed, result)] if isinstance(result, tuple) else narrowed(result)

    return wide_kernel


def real_part(dtype: DType) -> DType:
    """Return the dtype of a number's magnitude."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def with_imaginary_part(dtype: DType) -> DType:
    """Return the narrowest complex dtype that holds `dtype`."""
    return promote(dtype, np.dtype(np.complex64))


def product(lengths: Iterable[Any]) -> Any:
    """Multiply lengths."""
    lengths = list(lengths)
    return 0 if 0 in lengths else None if None in lengths else math.prod(lengths)


def total(lengths: Iterable[Any]) -> Any:
    """Add lengths."""
    lengths = list(lengths)
    return None if None in lengths else sum(lengths)


def agree(*shapes: Dims) -> Dims | None:
    """Return the one shape that all of `shapes` may be, or None if they cannot be equal."""
    if len(set(map(len, shapes))) > 1:
        return None
    choices = [set(lengths) - {None} for lengths in zip(*shapes, strict=True)]
    if any(len(choice) > 1 for choice in choices):
        return None
    return tuple(choice.pop() if choice else None for choice in choices)


def broadcast(*shapes: Dims) -> Dims:
    """Return the shape that `shapes` broadcast to."""
    ndim, result = max(map(len, shapes), default=0), []
    for lengths in zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(lengths) - {1, None}
        if len(stretched) > 1:
            raise InvalidArgumentError(f"shapes {listing(shapes)} do not broadcast")
        result.append(stretched.pop() if stretched else None if None in lengths else 1)
    return tuple(result)


def require_broadcasts_to(shape: Dims, target: Dims) -> None:
    """Refuse a shape that broadcasting would not turn into `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(n not in (1, None, m) and m is not None for n, m in pairs):
        raise InvalidArgumentError(f"shape {shape} does not broadcast to {target}")


def replaced(shape: Dims, axis: int, *lengths: Any) -> Dims:
    """Return `shape` with `lengths` in place of one axis's."""
    axis %= len(shape)
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def reduced(x: Spec, axes: Sequence[int] | None, keepdims: bool) -> Dims:
    """Return the shape that is left when `axes` are reduced."""
    gone = axes_of(x.ndim, axes)
    return tuple(1 if i in gone else n for i, n in enumerate(x.shape) if keepdims or i not in gone)


def new_tensor(dtype: DType, shape: Dims) -> Spec:
    """Check a shape that the user chose."""
    if len(shape) > MAX_DIMENSIONS:
        raise InvalidArgumentError(f"a tensor may have at most {MAX_DIMENSIONS} dimensions")
    if any(length < 0 for length in filter(None, shape)):
        raise InvalidArgumentError(f"shape {shape} has a negative length")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise InvalidArgumentError(f"shape {shape} is too large")
    return Spec(dtype, shape)


def axis_of(ndim: int, axis: int) -> int:
    """Return `axis` counted from the front."""
    if not -ndim <= axis < ndim:
        raise InvalidAxisError(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim


def axes_of(ndim: int, axes: Sequence[int] | None) -> tuple[int, ...]:
    """Return `axes` counted from the front. None means all."""
    counted = tuple(range(ndim) if axes is None else (axis_of(ndim, axis) for axis in axes))
    if len(set(counted)) < len(counted):
        raise InvalidArgumentError(f"axes {axes} name one axis twice")
    return counted


def near_diagonal(x: Array, offset: int) -> int:
    """Clip an offset to the matrix. With a huge one, NumPy overflows or even crashes."""
    rows, columns = x.shape[-2:]
    return int(max(-rows, min(offset, columns)))


def require_castable(source: DType, target: DType) -> None:
    """Refuse a cast that would silently drop imaginary parts or characters."""
    if source.kind == "c" and target.kind not in "cb":
        raise InvalidTypeError(f"casting {source} to {target} would lose the imaginary part")
    if is_string(source) or is_string(target):
        require_writable(source, target)


def require_writable(value: DType, target: DType) -> None:
    """Refuse to write floats into integers, and the like. Rounding to fewer bits is allowed."""
    if is_string(value) or is_string(target):
        fits = value.kind == target.kind and value.itemsize <= target.itemsize
    else:
        fits = _KIND_RANKS[value.kind] <= _KIND_RANKS[target.kind]
    if not fits:
        raise InvalidTypeError(f"a {target} tensor cannot hold {value} values")


def require_integers(x: Spec, name: str) -> None:
    """Refuse a dtype that is not an integer type."""
    if x.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} must be integers, not {x.dtype}")


def require_ndim(x: Spec, least: int) -> None:
    """Refuse too few axes."""
    if x.ndim < least:
        raise InvalidArgumentError(f"needs {least} or more dimensions, not shape {x.shape}")
