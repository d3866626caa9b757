"""Products of vectors, matrices and tensors."""

import math
from typing import Any

from ringleader.client.array.elementwise import binary
from ringleader.client.array.manipulation import moveaxis, permute_dims, reshape
from ringleader.client.tensors.tensor import Tensor, apply, as_tensor, known_shape, tensor_of
from ringleader.core.arguments import integer, integers
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef, linalg
from ringleader.core.ops.rules import axes_of

matmul = binary(linalg.matmul, "the matrix product `x1 @ x2`")


def matrix_transpose(x: Any, /) -> Tensor:
    """Swap the last two axes."""
    return as_tensor(x).mT


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` of `x1` and the first of `x2`, or two lists of axes."""
    a, b = tensor_of(x1), tensor_of(x2)
    if not isinstance(axes, list | tuple):
        if (count := integer(axes, "axes")) < 0:
            raise InvalidArgumentError(f"tensordot cannot sum over {count} axes")
        axes = range(-count, 0), range(count)
    of_a, of_b = (axes_of(x.ndim, integers(z, "axes")) for x, z in zip((a, b), axes, strict=True))
    shape_a, shape_b = known_shape(a), known_shape(b)
    if (summed := [shape_a[i] for i in of_a]) != [shape_b[i] for i in of_b]:
        raise InvalidArgumentError(f"axes {of_a} of {shape_a} do not match {of_b} of {shape_b}")
    rest_a, rest_b = ([i for i in range(x.ndim) if i not in z] for x, z in ((a, of_a), (b, of_b)))
    rows, columns = [shape_a[i] for i in rest_a], [shape_b[i] for i in rest_b]
    left = reshape(permute_dims(a, [*rest_a, *of_a]), (math.prod(rows), math.prod(summed)))
    right = reshape(permute_dims(b, [*of_b, *rest_b]), (math.prod(summed), math.prod(columns)))
    return reshape(left @ right, (*rows, *columns))


def _of_vectors(op: OpDef, x1: Any, x2: Any, axis: int) -> Tensor:
    if integer(axis, "axis") == -1:
        return apply(op, x1, x2)
    return apply(op, moveaxis(x1, axis, -1), moveaxis(x2, axis, -1))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Return the dot products of the vectors along an axis, with `x1` conjugated."""
    return _of_vectors(linalg.vecdot, x1, x2, axis)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Return the cross products of the vectors along an axis of length 3."""
    result = _of_vectors(linalg.cross, x1, x2, axis)
    return result if axis == -1 else moveaxis(result, -1, axis)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """Return the product of each element of one vector with each of another."""
    a, b = tensor_of(x1), tensor_of(x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise InvalidArgumentError("outer takes two vectors")
    return a[:, None] * b
