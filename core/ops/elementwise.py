"""Ops that work on each element alone, with broadcasting."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, DType, is_inexact, is_string
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops.calculus import conj as _conj
from ringleader.core.ops.calculus import holomorphic, in_float32, nonzero, same, zero
from ringleader.core.ops.rules import broadcast, probe, promote, require_writable
from ringleader.core.ops.table import Gradient, OpDef, Spec, define


def _elementwise(
    name: str, kernel: Callable[..., Any], *gradients: Gradient | None, **options: Any
) -> OpDef:
    def rule(*inputs: Spec) -> Spec:
        return Spec(probe(kernel, *inputs), broadcast(*(x.shape for x in inputs)))

    return define(name, kernel, rule, *gradients, **options)


def _smooth(name: str, kernel: Callable[..., Any], *gradients: Gradient) -> OpDef:
    return _elementwise(name, kernel, *(in_float32(holomorphic(each)) for each in gradients))


def _step(name: str, kernel: Callable[..., Any], inputs: int = 1) -> OpDef:
    return _elementwise(name, kernel, *[zero] * inputs, linear=True)


def check_divisor(result: Array, divisor: Array) -> Array:
    """Refuse an integer division by zero, where NumPy's answer is a silently wrong 0."""
    if result.dtype.kind in "iu" and result.size and not divisor.all():
        raise InvalidArgumentError("integer division by zero")
    return result


def _complex(real: Array, imag: Array, dtype: DType) -> Array:
    """`real + 1j * imag` would spread an infinity or a NaN from one part to the other."""
    result = np.empty_like(real, dtype, "C", shape=np.broadcast_shapes(real.shape, imag.shape))
    result.real, result.imag = real, imag
    return result


# NumPy departs from the standard at some infinities and zeros. These kernels follow the standard.


def _floor_divide(a: Array, b: Array) -> Array:
    result = check_divisor(np.floor_divide(a, b), b)
    if is_inexact(result.dtype) and (infinite := np.isinf(a) | np.isinf(b)).any():
        return np.where(infinite, np.divide(a, b), result)
    return result


def _pow(a: Array, b: Array) -> Array:
    result: Array = np.power(a, b)
    if result.dtype.kind == "f" and (halves := b == 0.5).any():
        # NumPy takes a square root, which is NaN at -inf and -0 at -0.
        return np.where(halves & ((a == 0) | np.isinf(a)), np.abs(a.astype(result.dtype)), result)
    return result


def _expm1(x: Array) -> Array:
    result: Array = np.expm1(x)
    if x.dtype.kind == "c":
        return np.where(np.isfinite(x) & (x != 0), result, np.exp(x) - 1)
    return result


def _log1p(x: Array) -> Array:
    result: Array = np.log1p(x)
    if x.dtype.kind == "c" and (near := (np.abs(x) < 0.5) & (x != 0)).any():
        # NumPy adds 1 first, and so loses what is small.
        size = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2
        return np.where(near, size + 1j * result.imag, result)
    return result


def _sign(x: Array) -> Array:
    result: Array = np.sign(x)
    return np.where(np.isnan(x), x * np.nan, result) if x.dtype.kind == "c" else result


def _tanh(x: Array) -> Array:
    result: Array = np.tanh(x)
    return np.where(np.isinf(x.real), result + 0, result) if x.dtype.kind == "c" else result


def _limit(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    def kernel(x: Array, bound: Array) -> Array:
        require_writable(bound.dtype, x.dtype)
        if x.dtype.kind in "iu" and bound.dtype.kind in "iu" and bound.dtype != x.dtype:
            # Signed with unsigned would go through float64.
            limits = np.iinfo(x.dtype)
            bound = np.clip(bound, limits.min, limits.max).astype(x.dtype)
        limited: Array = ufunc(x, bound)
        return limited.astype(x.dtype, copy=False)

    return kernel


def _equality(name: str, ufunc: np.ufunc) -> OpDef:
    def rule(a: Spec, b: Spec) -> Spec:
        promote(a.dtype, b.dtype)
        return Spec(np.dtype(bool), broadcast(a.shape, b.shape))

    return define(name, ufunc, rule, takes_strings=True)


def _where(condition: Array, a: Array, b: Array) -> Array:
    if a.dtype != b.dtype and not is_string(dtype := promote(a.dtype, b.dtype)):
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    return np.where(condition, a, b)


def _share(xp: Any, g: Any, y: Any, own: Any, other: Any) -> Any:
    """The gradient of a maximum or a minimum. A tie gives each side half."""
    return xp.where(own == y, xp.where(own == other, g / 2, g), 0)


def _sign_gradient(xp: Any, g: Any, y: Any, x: Any) -> Any:
    if x.dtype.kind != "c":
        return xp.zeros_like(g)
    return xp.where(x == 0, 0, (g - y * xp.real(xp.conj(y) * g)) / nonzero(xp, xp.abs(x)))


def _like(xp: Any, x: Any, y: Any) -> Any:
    return xp.astype(x, y.dtype, copy=False)


add = _elementwise("add", np.add, same, same, linear=True)
subtract = _elementwise("subtract", np.subtract, same, lambda xp, g, y, a, b: -g, linear=True)
multiply = _elementwise(
    "multiply",
    np.multiply,
    lambda xp, g, y, a, b: g * _conj(xp, b),
    lambda xp, g, y, a, b: g * _conj(xp, a),
    forgets_output=True,
)
divide = _smooth(
    "divide", np.divide, lambda xp, g, y, a, b: g / b, lambda xp, g, y, a, b: -g * y / b
)
floor_divide = _step("floor_divide", _floor_divide, 2)
remainder = _elementwise(
    "remainder",
    lambda a, b: check_divisor(np.remainder(a, b), b),
    same,
    lambda xp, g, y, a, b: -g * (a // b),
)
pow = _smooth(
    "pow",
    _pow,
    lambda xp, g, y, a, b: g * b * xp.where((a == 0) & (b == 0), 1, a) ** (_like(xp, b, y) - 1),
    lambda xp, g, y, a, b: g * y * xp.log(nonzero(xp, _like(xp, a, y))),
)
negative = _elementwise("negative", np.negative, lambda xp, g, y, x: -g, linear=True)
positive = _elementwise("positive", np.positive, same, linear=True)
reciprocal = _smooth("reciprocal", lambda x: 1 / x, lambda xp, g, y, x: -g * y * y)
square = _smooth("square", np.square, lambda xp, g, y, x: 2 * g * x)
sqrt = _smooth("sqrt", np.sqrt, lambda xp, g, y, x: g / (2 * y))
hypot = _elementwise(
    "hypot",
    np.hypot,
    lambda xp, g, y, a, b: g * a / nonzero(xp, y),
    lambda xp, g, y, a, b: g * b / nonzero(xp, y),
)

exp = _smooth("exp", np.exp, lambda xp, g, y, x: g * y)
expm1 = _smooth("expm1", _expm1, lambda xp, g, y, x: g * xp.exp(x))
log = _smooth("log", np.log, lambda xp, g, y, x: g / x)
log1p = _smooth("log1p", _log1p, lambda xp, g, y, x: g / (1 + x))
log2 = _smooth("log2", np.log2, lambda xp, g, y, x: g / (x * math.log(2)))
log10 = _smooth("log10", np.log10, lambda xp, g, y, x: g / (x * math.log(10)))
logaddexp = _elementwise(
    "logaddexp",
    np.logaddexp,
    lambda xp, g, y, a, b: g * xp.exp(a - y),
    lambda xp, g, y, a, b: g * xp.exp(b - y),
)

sin = _smooth("sin", np.sin, lambda xp, g, y, x: g * xp.cos(x))
cos = _smooth("cos", np.cos, lambda xp, g, y, x: -g * xp.sin(x))
tan = _smooth("tan", np.tan, lambda xp, g, y, x: g * (1 + y * y))
asin = _smooth("asin", np.arcsin, lambda xp, g, y, x: g / xp.sqrt(1 - x * x))
acos = _smooth("acos", np.arccos, lambda xp, g, y, x: -g / xp.sqrt(1 - x * x))
atan = _smooth("atan", np.arctan, lambda xp, g, y, x: g / (1 + x * x))
atan2 = _smooth(
    "atan2",
    np.arctan2,
    lambda xp, g, y, a, b: g * b / nonzero(xp, xp.square(xp.hypot(a, b))),
    lambda xp, g, y, a, b: -g * a / nonzero(xp, xp.square(xp.hypot(a, b))),
)
sinh = _smooth("sinh", np.sinh, lambda xp, g, y, x: g * xp.cosh(x))
cosh = _smooth("cosh", np.cosh, lambda xp, g, y, x: g * xp.sinh(x))
tanh = _smooth("tanh", _tanh, lambda xp, g, y, x: g * (1 - y * y))
asinh = _smooth("asinh", np.arcsinh, lambda xp, g, y, x: g / xp.cosh(y))
acosh = _smooth("acosh", np.arccosh, lambda xp, g, y, x: g / xp.sinh(y))
atanh = _smooth("atanh", np.arctanh, lambda xp, g, y, x: g / (1 - x * x))

abs = _elementwise("abs", np.absolute, lambda xp, g, y, x: g * xp.sign(x))
sign = _elementwise("sign", _sign, _sign_gradient)
copysign = _elementwise(
    "copysign", np.copysign, lambda xp, g, y, a, b: g * xp.sign(a) * xp.sign(y), zero
)
nextafter = _elementwise("nextafter", np.nextafter, same, zero, linear=True)
real = _elementwise("real", lambda x: x.real.copy(), same, linear=True)
imag = _elementwise("imag", lambda x: x.imag.copy(), lambda xp, g, y, x: g * 1j, linear=True)
set_real = _elementwise(
    "set_real",
    lambda x, part: _complex(part, x.imag, x.dtype),
    lambda xp, g, y, x, part: xp.imag(g) * 1j,
    same,
    linear=True,
)
set_imag = _elementwise(
    "set_imag",
    lambda x, part: _complex(x.real, part, x.dtype),
    lambda xp, g, y, x, part: xp.real(g),
    lambda xp, g, y, x, part: xp.imag(g),
    linear=True,
)
conj = _elementwise(
    "conj", operator.methodcaller("conj"), lambda xp, g, y, x: xp.conj(g), linear=True
)
ceil = _step("ceil", np.ceil)
floor = _step("floor", np.floor)
trunc = _step("trunc", np.trunc)
round = _step("round", lambda x: np.rint(x) if is_inexact(x.dtype) else x)

maximum = _elementwise("maximum", np.maximum, _share, lambda xp, g, y, a, b: _share(xp, g, y, b, a))
minimum = _elementwise("minimum", np.minimum, _share, lambda xp, g, y, a, b: _share(xp, g, y, b, a))
_CLIP_GRADIENTS = (
    lambda xp, g, y, x, bound: xp.where(x == y, g, 0),
    lambda xp, g, y, x, bound: xp.where(x == y, 0, g),
)
clip_below = _elementwise("clip_below", _limit(np.maximum), *_CLIP_GRADIENTS)
clip_above = _elementwise("clip_above", _limit(np.minimum), *_CLIP_GRADIENTS)
where = define(
    "where",
    _where,
    lambda c, a, b: Spec(promote(a.dtype, b.dtype), broadcast(c.shape, a.shape, b.shape)),
    None,
    lambda xp, g, y, condition, a, b: xp.where(condition, g, 0),
    lambda xp, g, y, condition, a, b: xp.where(condition, 0, g),
    linear=True,
    takes_strings=True,
)

equal = _equality("equal", np.equal)
not_equal = _equality("not_equal", np.not_equal)
less = _elementwise("less", np.less)
less_equal = _elementwise("less_equal", np.less_equal)
greater = _elementwise("greater", np.greater)
greater_equal = _elementwise("greater_equal", np.greater_equal)
isfinite = _elementwise("isfinite", np.isfinite)
isinf = _elementwise("isinf", np.isinf)
isnan = _elementwise("isnan", np.isnan)
signbit = _elementwise("signbit", np.signbit)

logical_and = _elementwise("logical_and", np.logical_and)
logical_or = _elementwise("logical_or", np.logical_or)
logical_xor = _elementwise("logical_xor", np.logical_xor)
logical_not = _elementwise("logical_not", np.logical_not)
bitwise_and = _elementwise("bitwise_and", np.bitwise_and)
bitwise_or = _elementwise("bitwise_or", np.bitwise_or)
bitwise_xor = _elementwise("bitwise_xor", np.bitwise_xor)
bitwise_invert = _elementwise("bitwise_invert", np.invert)
bitwise_left_shift = _elementwise("bitwise_left_shift", np.left_shift)
bitwise_right_shift = _elementwise("bitwise_right_shift", np.right_shift)
