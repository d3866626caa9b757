"""Functions of each element. Like all the others, they also take arrays, lists and numbers."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.array.promotion import astype
from ringleader.client.tensors.operands import pair
from ringleader.client.tensors.tensor import (
    Tensor,
    apply,
    as_tensor,
    combine,
    copy_of,
    read_only,
    tensor_of,
    view_of,
)
from ringleader.core.ops import OpDef, manipulation
from ringleader.core.ops import elementwise as ops


def unary(op: OpDef, summary: str) -> Callable[[Any], Tensor]:
    """Make the function for an op with one input and no attributes."""

    def function(x: Any, /) -> Tensor:
        return apply(op, x)

    function.__name__ = function.__qualname__ = op.name.rpartition(".")[2]
    function.__doc__ = f"Return {summary}."
    return function


def binary(op: OpDef, summary: str) -> Callable[[Any, Any], Tensor]:
    """Make the function for an op with two inputs and no attributes."""

    def function(x1: Any, x2: Any, /) -> Tensor:
        return combine(op, x1, x2)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Return {summary}."
    return function


abs = unary(ops.abs, "the magnitude of each element")
acos = unary(ops.acos, "each element's inverse cosine")
acosh = unary(ops.acosh, "each element's inverse hyperbolic cosine")
asin = unary(ops.asin, "each element's inverse sine")
asinh = unary(ops.asinh, "each element's inverse hyperbolic sine")
atan = unary(ops.atan, "each element's inverse tangent")
atanh = unary(ops.atanh, "each element's inverse hyperbolic tangent")
bitwise_invert = unary(ops.bitwise_invert, "`~x`")
ceil = unary(ops.ceil, "each element rounded up")
conj = unary(ops.conj, "each element's complex conjugate")
cos = unary(ops.cos, "each element's cosine")
cosh = unary(ops.cosh, "each element's hyperbolic cosine")
exp = unary(ops.exp, "e to the power of each element")
expm1 = unary(ops.expm1, "`exp(x) - 1`, accurately near 0")
floor = unary(ops.floor, "each element rounded down")
isfinite = unary(ops.isfinite, "whether each element is finite")
isinf = unary(ops.isinf, "whether each element is infinite")
isnan = unary(ops.isnan, "whether each element is NaN")
log = unary(ops.log, "each element's natural logarithm")
log1p = unary(ops.log1p, "`log(1 + x)`, accurately near 0")
log2 = unary(ops.log2, "each element's logarithm to base 2")
log10 = unary(ops.log10, "each element's logarithm to base 10")
logical_not = unary(ops.logical_not, "whether each element is false")
negative = unary(ops.negative, "`-x`")
positive = unary(ops.positive, "`+x`")
reciprocal = unary(ops.reciprocal, "`1 / x`")
round = unary(ops.round, "each element rounded to the nearest integer, ties to even")
sign = unary(ops.sign, "each element divided by its magnitude, or 0")
signbit = unary(ops.signbit, "whether each element's sign bit is set")
sin = unary(ops.sin, "each element's sine")
sinh = unary(ops.sinh, "each element's hyperbolic sine")
sqrt = unary(ops.sqrt, "each element's square root")
square = unary(ops.square, "each element's square")
tan = unary(ops.tan, "each element's tangent")
tanh = unary(ops.tanh, "each element's hyperbolic tangent")
trunc = unary(ops.trunc, "each element rounded towards 0")

add = binary(ops.add, "`x1 + x2`")
atan2 = binary(ops.atan2, "the angle of each point (x2, x1)")
bitwise_and = binary(ops.bitwise_and, "`x1 & x2`")
bitwise_left_shift = binary(ops.bitwise_left_shift, "`x1 << x2`")
bitwise_or = binary(ops.bitwise_or, "`x1 | x2`")
bitwise_right_shift = binary(ops.bitwise_right_shift, "`x1 >> x2`")
bitwise_xor = binary(ops.bitwise_xor, "`x1 ^ x2`")
copysign = binary(ops.copysign, "the magnitudes of `x1` with the signs of `x2`")
divide = binary(ops.divide, "`x1 / x2`")
equal = binary(ops.equal, "`x1 == x2`")
floor_divide = binary(ops.floor_divide, "`x1 // x2`. An integer divided by 0 is an error")
greater = binary(ops.greater, "`x1 > x2`")
greater_equal = binary(ops.greater_equal, "`x1 >= x2`")
hypot = binary(ops.hypot, "`sqrt(x1**2 + x2**2)`, without overflow")
less = binary(ops.less, "`x1 < x2`")
less_equal = binary(ops.less_equal, "`x1 <= x2`")
logaddexp = binary(ops.logaddexp, "`log(exp(x1) + exp(x2))`, without overflow")
logical_and = binary(ops.logical_and, "whether both elements are true")
logical_or = binary(ops.logical_or, "whether either element is true")
logical_xor = binary(ops.logical_xor, "whether exactly one element is true")
maximum = binary(ops.maximum, "the larger of each pair of elements, or NaN if either is")
minimum = binary(ops.minimum, "the smaller of each pair of elements, or NaN if either is")
multiply = binary(ops.multiply, "`x1 * x2`")
nextafter = binary(ops.nextafter, "the next number after `x1` towards `x2`")
not_equal = binary(ops.not_equal, "`x1 != x2`")
pow = binary(ops.pow, "`x1 ** x2`")
remainder = binary(ops.remainder, "`x1 % x2`. An integer divided by 0 is an error")
subtract = binary(ops.subtract, "`x1 - x2`")


def real(x: Any, /) -> Tensor:
    """Return each element's real part, as a view."""
    return view_of(ops.real if as_tensor(x).dtype.kind == "c" else manipulation.identity, x)


def imag(x: Any, /) -> Tensor:
    """Return each element's imaginary part, as a view. A real tensor's zeros are read-only."""
    if as_tensor(x).dtype.kind == "c":
        return view_of(ops.imag, x)
    return read_only(apply(ops.imag, x))


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """Limit each element to a range, and keep the dtype. A NaN bound gives NaN."""
    result = copy_of(x) if min is None and max is None else tensor_of(x)
    for op, bound in ((ops.clip_below, min), (ops.clip_above, max)):
        if type(bound) is int and result.dtype.kind in "iu":
            limits = np.iinfo(result.dtype)
            bound = builtins.max(limits.min, builtins.min(bound, limits.max))
        if bound is not None:
            result = combine(op, result, bound)
    return result


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """Take elements from `x1` where `condition` is true, and from `x2` elsewhere."""
    chosen = astype(tensor_of(condition), bool, copy=False)
    return apply(ops.where, chosen, *map(Tensor, pair(x1, x2)))
