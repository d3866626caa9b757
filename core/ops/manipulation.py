"""Ops that keep a tensor's elements and change their arrangement or type."""

import math

from ringleader.core.dtypes import DType, Shape
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops.rules import new_tensor, require_castable
from ringleader.core.ops.table import Spec, define


def _reshape_rule(x: Spec, *, shape: Shape) -> Spec:
    size, known = math.prod(x.shape), -math.prod(shape)
    resolved = shape
    if shape.count(-1) == 1 and known > 0:
        resolved = tuple(size // known if length == -1 else length for length in shape)
    if math.prod(resolved) != size:
        raise InvalidArgumentError(f"cannot reshape {x.shape} to {shape}")
    return new_tensor(x.dtype, resolved)


def _astype_rule(x: Spec, *, dtype: DType) -> Spec:
    require_castable(x, dtype)
    return Spec(dtype, x.shape)


identity = define("identity", lambda x: x, lambda x: x)
reshape = define("reshape", lambda x, *, shape: x.reshape(shape), _reshape_rule)
astype = define("astype", lambda x, *, dtype: x.astype(dtype, copy=False), _astype_rule)
