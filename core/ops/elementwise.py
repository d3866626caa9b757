"""Ops that work on each element alone, with broadcasting."""

from collections.abc import Callable

import numpy as np

from ringleader.core.dtypes import Array, is_bfloat16
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops.rules import broadcast, promote
from ringleader.core.ops.table import OpDef, Spec, define
from ringleader.core.text import listing


def _elementwise(name: str, ufunc: np.ufunc, kernel: Callable[..., Array] | None = None) -> OpDef:
    def rule(*inputs: Spec) -> Spec:
        dtypes = [x.dtype for x in inputs]
        if any(map(is_bfloat16, dtypes)):
            dtypes = [promote(*dtypes)] * len(dtypes)
        try:
            dtype = ufunc.resolve_dtypes((*dtypes, None))[-1]
        except TypeError:
            raise InvalidTypeError(f"not defined for {listing(x.dtype for x in inputs)}") from None
        return Spec(dtype, broadcast(*(x.shape for x in inputs)))

    return define(name, kernel or ufunc, rule)


def _dividing(name: str, ufunc: np.ufunc) -> OpDef:
    def kernel(x: Array, y: Array) -> Array:
        result: Array = ufunc(x, y)
        # NumPy would answer 0, which is a silently wrong number.
        if result.dtype.kind in "iu" and result.size and not y.all():
            raise InvalidArgumentError("integer division by zero")
        return result

    return _elementwise(name, ufunc, kernel)


add = _elementwise("add", np.add)
subtract = _elementwise("subtract", np.subtract)
multiply = _elementwise("multiply", np.multiply)
divide = _elementwise("divide", np.divide)
floor_divide = _dividing("floor_divide", np.floor_divide)
remainder = _dividing("remainder", np.remainder)
pow = _elementwise("pow", np.power)
maximum = _elementwise("maximum", np.maximum)
minimum = _elementwise("minimum", np.minimum)

negative = _elementwise("negative", np.negative)
positive = _elementwise("positive", np.positive)
abs = _elementwise("abs", np.absolute)
square = _elementwise("square", np.square)
sqrt = _elementwise("sqrt", np.sqrt)
exp = _elementwise("exp", np.exp)
log = _elementwise("log", np.log)

equal = _elementwise("equal", np.equal)
not_equal = _elementwise("not_equal", np.not_equal)
less = _elementwise("less", np.less)
less_equal = _elementwise("less_equal", np.less_equal)
greater = _elementwise("greater", np.greater)
greater_equal = _elementwise("greater_equal", np.greater_equal)
