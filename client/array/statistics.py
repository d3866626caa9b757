"""Functions that reduce or accumulate. `axis` is one, several, or None for all."""

from typing import Any

from ringleader.client.array.arguments import axes
from ringleader.client.array.manipulation import concat, reshape
from ringleader.client.tensors.tensor import Tensor, apply, as_tensor, tensor_of
from ringleader.core.arguments import integer
from ringleader.core.dtypes import DType, as_dtype
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef
from ringleader.core.ops import statistics as ops
from ringleader.core.ops.rules import axis_of


def reduce(op: OpDef, x: Any, axis: Any, keepdims: bool, **attributes: Any) -> Tensor:
    """Submit a reduction."""
    return apply(op, x, axis=axes(axis), keepdims=bool(keepdims), **attributes)


def _optional(dtype: Any) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """Add. Narrow integers widen to 64 bits unless given `dtype`."""
    return reduce(ops.sum, x, axis, keepdims, dtype=_optional(dtype))


def prod(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """Multiply. Narrow integers widen to 64 bits unless given `dtype`."""
    return reduce(ops.prod, x, axis, keepdims, dtype=_optional(dtype))


def mean(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the mean, which is NaN for no elements."""
    return reduce(ops.mean, x, axis, keepdims)


def var(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the variance, with `correction` fewer degrees of freedom than elements."""
    return reduce(ops.var, x, axis, keepdims, correction=float(correction))


def std(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the square root of `var`."""
    return reduce(ops.std, x, axis, keepdims, correction=float(correction))


def max(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the largest element, or NaN if there is one."""
    return reduce(ops.max, x, axis, keepdims)


def min(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the smallest element, or NaN if there is one."""
    return reduce(ops.min, x, axis, keepdims)


def all(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return whether no element is zero."""
    return reduce(ops.all, x, axis, keepdims)


def any(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return whether some element is not zero."""
    return reduce(ops.any, x, axis, keepdims)


def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Count the elements that are not zero."""
    return reduce(ops.count_nonzero, x, axis, keepdims)


def _accumulate(op: OpDef, x: Tensor, axis: int | None, dtype: Any, initial: bool) -> Tensor:
    if axis is None and x.ndim > 1:
        raise InvalidArgumentError(f"{op.name} needs an axis for a tensor of {x.ndim} dimensions")
    x, axis = (x if x.ndim else reshape(x, 1)), 0 if axis is None else integer(axis, "axis")
    return apply(op, x, axis=axis, dtype=_optional(dtype), include_initial=bool(initial))


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Return running sums along one axis, which `include_initial` starts with 0."""
    return _accumulate(ops.cumulative_sum, tensor_of(x), axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Return running products along one axis, which `include_initial` starts with 1."""
    return _accumulate(ops.cumulative_prod, tensor_of(x), axis, dtype, include_initial)


def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Tensor:
    """Subtract each element from the next along an axis, `n` times over."""
    if integer(n, "n") < 0:
        raise InvalidArgumentError(f"n cannot be {n}")
    parts = [part for part in (prepend, x, append) if part is not None]
    result = concat(parts, axis=axis) if len(parts) > 1 else tensor_of(x)
    before = [slice(None)] * axis_of(result.ndim, integer(axis, "axis"))
    for _ in range(n):
        later, earlier = result[(*before, slice(1, None))], result[(*before, slice(-1))]
        result = later != earlier if result.dtype.kind == "b" else later - earlier
    return result if n or len(parts) > 1 else as_tensor(x)
