"""Functions of tensors. Each also takes NumPy arrays, lists and numbers."""

from collections.abc import Callable
from typing import Any

from ringleader.client.array.arguments import integers
from ringleader.client.tensor import Tensor, apply, combine
from ringleader.core.dtypes import as_dtype
from ringleader.core.ops import OpDef, elementwise, linalg, manipulation, statistics


def _unary(op: OpDef, summary: str) -> Callable[[Any], Tensor]:
    def function(x: Any, /) -> Tensor:
        return apply(op, x)

    function.__name__ = function.__qualname__ = op.name.rpartition(".")[2]
    function.__doc__ = f"Return {summary}."
    return function


def _binary(op: OpDef, summary: str) -> Callable[[Any, Any], Tensor]:
    def function(x1: Any, x2: Any, /) -> Tensor:
        return combine(op, x1, x2)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Return {summary}."
    return function


add = _binary(elementwise.add, "`x1 + x2`")
subtract = _binary(elementwise.subtract, "`x1 - x2`")
multiply = _binary(elementwise.multiply, "`x1 * x2`")
divide = _binary(elementwise.divide, "`x1 / x2`")
floor_divide = _binary(elementwise.floor_divide, "`x1 // x2`. An integer divided by 0 is an error")
remainder = _binary(elementwise.remainder, "`x1 % x2`. An integer divided by 0 is an error")
pow = _binary(elementwise.pow, "`x1 ** x2`")
maximum = _binary(elementwise.maximum, "the larger of each pair of elements, or NaN if either is")
minimum = _binary(elementwise.minimum, "the smaller of each pair of elements, or NaN if either is")
equal = _binary(elementwise.equal, "`x1 == x2`")
not_equal = _binary(elementwise.not_equal, "`x1 != x2`")
less = _binary(elementwise.less, "`x1 < x2`")
less_equal = _binary(elementwise.less_equal, "`x1 <= x2`")
greater = _binary(elementwise.greater, "`x1 > x2`")
greater_equal = _binary(elementwise.greater_equal, "`x1 >= x2`")
matmul = _binary(linalg.matmul, "the matrix product `x1 @ x2`")

negative = _unary(elementwise.negative, "`-x`")
positive = _unary(elementwise.positive, "`+x`")
abs = _unary(elementwise.abs, "the magnitude of each element")
square = _unary(elementwise.square, "the square of each element")
sqrt = _unary(elementwise.sqrt, "the square root of each element")
exp = _unary(elementwise.exp, "e to the power of each element")
log = _unary(elementwise.log, "the natural logarithm of each element")
inv = _unary(linalg.inv, "the inverse of each matrix. A singular one is an error")


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """Convert each element. `copy` changes nothing, since tensors are values."""
    return apply(manipulation.astype, x, dtype=as_dtype(dtype), device=device)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """Give the elements another shape, in which one length may be -1."""
    return apply(manipulation.reshape, x, shape=integers(shape, "shape"))


def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """Add along `axis`, or along all. Narrow integers widen to 64 bits unless given `dtype`."""
    axes = None if axis is None else integers(axis, "axis")
    dtype = None if dtype is None else as_dtype(dtype)
    return apply(statistics.sum, x, axis=axes, dtype=dtype, keepdims=bool(keepdims))
