"""Linear algebra. The half types are computed in float32 and rounded once."""

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops.rules import broadcast, promote, require_inexact
from ringleader.core.ops.table import Spec, define


def _matmul(x: Array, y: Array) -> Array:
    dtype = promote(x.dtype, y.dtype)
    product: Array = np.matmul(x, y, dtype=accumulator(dtype))
    return product.astype(dtype, copy=False)


def _matmul_rule(x: Spec, y: Spec) -> Spec:
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-2:][0]:
        raise InvalidArgumentError(f"cannot multiply shapes {x.shape} and {y.shape}")
    # A vector has no rows or columns to contribute.
    rows, columns = x.shape[-2:-1], y.shape[-1:] if len(y.shape) > 1 else ()
    batch = broadcast(x.shape[:-2], y.shape[:-2])
    return Spec(promote(x.dtype, y.dtype), batch + rows + columns)


def _inv(x: Array) -> Array:
    return np.linalg.inv(x.astype(accumulator(x.dtype), copy=False)).astype(x.dtype, copy=False)


def _inv_rule(x: Spec) -> Spec:
    require_inexact(x)
    if x.dtype.char in "gG":
        raise InvalidTypeError(f"LAPACK has no {x.dtype}")
    if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidArgumentError(f"needs square matrices, not shape {x.shape}")
    return x


matmul = define("matmul", _matmul, _matmul_rule)
inv = define("linalg.inv", _inv, _inv_rule)
