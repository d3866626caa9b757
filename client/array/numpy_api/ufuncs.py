"""The counterparts of NumPy's ufuncs, and of their methods."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.array import elementwise, products, statistics
from ringleader.client.tensors.tensor import Tensor, tensor_of
from ringleader.core.dtypes import is_inexact

_Counterpart = Callable[..., Any]

# NumPy has a ufunc of each name, which is the kernel of the op.
_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil copysign cos cosh divide equal exp expm1 floor
    floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p
    log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative
    nextafter not_equal positive pow remainder sign signbit sin sinh sqrt square subtract tan tanh
    trunc
"""


def _of_inexact(function: _Counterpart) -> _Counterpart:
    """For integers or bools, NumPy's function has another dtype than the standard's."""
    return lambda x, /: function(x) if is_inexact(tensor_of(x).dtype) else NotImplemented


def _reduce(function: _Counterpart) -> _Counterpart:
    takes_dtype = function in (statistics.sum, statistics.prod)

    def reduce(x: Any, /, axis: Any = 0, dtype: Any = None, keepdims: bool = False) -> Any:
        if takes_dtype:
            return function(x, axis=axis, dtype=dtype, keepdims=keepdims)
        return function(x, axis=axis, keepdims=keepdims) if dtype is None else NotImplemented

    return reduce


def _accumulate(function: _Counterpart, x: Any, /, axis: Any = 0, dtype: Any = None) -> Any:
    return function(x, axis=axis, dtype=dtype) if tensor_of(x).ndim else NotImplemented


def _outer(function: _Counterpart, x: Any, y: Any, /) -> Tensor:
    x, y = tensor_of(x), tensor_of(y)
    result: Tensor = function(x[(..., *[None] * y.ndim)], y)
    return result


_ELEMENTWISE: dict[np.ufunc, _Counterpart] = {
    getattr(np, name): getattr(elementwise, name) for name in _SAME_NAME.split()
}

METHODS: dict[str, dict[np.ufunc, _Counterpart]] = {
    "__call__": {
        **_ELEMENTWISE,
        np.conjugate: _of_inexact(elementwise.conj),
        np.reciprocal: _of_inexact(elementwise.reciprocal),
        np.rint: _of_inexact(elementwise.round),
        np.matmul: products.matmul,
        np.vecdot: products.vecdot,
    },
    "reduce": {
        np.add: _reduce(statistics.sum),
        np.multiply: _reduce(statistics.prod),
        np.maximum: _reduce(statistics.max),
        np.minimum: _reduce(statistics.min),
        np.logical_and: _reduce(statistics.all),
        np.logical_or: _reduce(statistics.any),
    },
    "accumulate": {
        np.add: functools.partial(_accumulate, statistics.cumulative_sum),
        np.multiply: functools.partial(_accumulate, statistics.cumulative_prod),
    },
    "outer": {u: functools.partial(_outer, f) for u, f in _ELEMENTWISE.items() if u.nin == 2},
}
