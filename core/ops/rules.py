"""The pieces from which ops' dtype and shape rules are made."""

import math
import sys

import numpy as np

from ringleader.core.dtypes import FLOAT32, DType, Shape, accumulator, is_bfloat16, is_inexact
from ringleader.core.encoding import MAX_DIMENSIONS
from ringleader.core.errors import InvalidArgumentError, InvalidAxisError, InvalidTypeError
from ringleader.core.ops.table import Spec
from ringleader.core.text import listing


def promote(*dtypes: DType) -> DType:
    """Return the common dtype, as NumPy does, extended to bfloat16."""
    bfloat16 = next(filter(is_bfloat16, dtypes), None)
    if bfloat16 is None:
        return np.result_type(*dtypes)
    if all(d == bfloat16 or (d.itemsize == 1 and not is_inexact(d)) for d in dtypes):
        return bfloat16
    return np.result_type(FLOAT32, *map(accumulator, dtypes))


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that `shapes` broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidArgumentError(f"shapes {listing(shapes)} do not broadcast") from None


def new_tensor(dtype: DType, shape: Shape) -> Spec:
    """Check a shape that the user chose."""
    if len(shape) > MAX_DIMENSIONS:
        raise InvalidArgumentError(f"a tensor may have at most {MAX_DIMENSIONS} dimensions")
    if any(length < 0 for length in shape):
        raise InvalidArgumentError(f"shape {shape} has a negative length")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise InvalidArgumentError(f"shape {shape} is too large")
    return Spec(dtype, shape)


def axes_of(x: Spec, axes: tuple[int, ...] | None) -> set[int]:
    """Return `axes` counted from the front. None means all."""
    ndim = len(x.shape)
    if axes is None:
        return set(range(ndim))
    for axis in axes:
        if not -ndim <= axis < ndim:
            raise InvalidAxisError(f"axis {axis} is out of range for shape {x.shape}")
    distinct = {axis % ndim for axis in axes}
    if len(distinct) < len(axes):
        raise InvalidArgumentError(f"axes {axes} name one axis twice")
    return distinct


def require_castable(x: Spec, dtype: DType) -> None:
    """Refuse a cast that would silently drop imaginary parts."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise InvalidTypeError(f"casting {x.dtype} to {dtype} would lose the imaginary part")


def require_inexact(x: Spec) -> None:
    """Refuse integers and bools."""
    if not is_inexact(x.dtype):
        raise InvalidTypeError(f"needs a floating-point tensor, not {x.dtype}")
