"""Functions that rearrange and pick elements."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ringleader.client.array.arguments import axes as read_axes
from ringleader.client.tensors.tensor import (
    Tensor,
    apply,
    apply_all,
    as_tensor,
    known_shape,
    tensor_of,
    view_of,
)
from ringleader.client.tensors.views.view_ops import ViewOp
from ringleader.core.arguments import integer, integers
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import Dims, calculus, elementwise, indexing, rules
from ringleader.core.ops import manipulation as ops


def _several(arrays: Any, name: str) -> list[Tensor]:
    if not isinstance(arrays, Iterable):
        raise InvalidTypeError(f"{name} takes a list of tensors")
    if not (tensors := [*map(tensor_of, arrays)]):
        raise InvalidArgumentError(f"{name} needs at least one tensor")
    return tensors


def broadcast_shapes(*shapes: Any) -> Dims:
    """Return the shape that `shapes` broadcast to."""
    return rules.broadcast(
        *(tuple(n and integer(n, "a length") for n in shape) for shape in shapes)
    )


def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    """Repeat a tensor along new axes and along those of length 1."""
    return view_of(ops.broadcast_to, x, shape=integers(shape, "shape"))


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """Broadcast tensors against each other. One that has the shape already is returned as it is."""
    tensors = [x if isinstance(x, Tensor) else apply(ops.identity, x) for x in arrays]
    shapes = [x._described.spec.shape for x in tensors]
    if None not in (shape := rules.broadcast(*shapes)):
        pairs = zip(tensors, shapes, strict=True)
        return tuple(x if own == shape else broadcast_to(x, shape) for x, own in pairs)
    like = tensors[0]
    for x in tensors[1:]:
        like = apply(elementwise.equal, like, x)
    return tuple(apply(calculus.broadcast_like, x, like) for x in tensors)


def concat(arrays: Any, /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have. With None, flatten them first."""
    if axis is None:
        return concat([reshape(x, -1) for x in _several(arrays, "concat")])
    return apply(ops.concat, *_several(arrays, "concat"), axis=integer(axis, "axis"))


def stack(arrays: Any, /, *, axis: int = 0) -> Tensor:
    """Join tensors along a new axis."""
    return apply(ops.stack, *_several(arrays, "stack"), axis=integer(axis, "axis"))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return each slice along an axis."""
    x = as_tensor(x)
    axis = rules.axis_of(x.ndim, integer(axis, "axis"))
    if (count := x._described.spec.shape[axis]) is None:
        count = known_shape(x)[axis]
    # One op for them all, since the gradient of each slice alone is as large as the whole.
    slices = apply_all(ops.unstack, x, axis=axis, count=count)
    if x.ndim == 1:
        return tuple(slices)  # NumPy gives scalars, which are copies.
    picks = (ViewOp(indexing.getitem, {"key": (*[indexing.ALL] * axis, i)}) for i in range(count))
    return tuple(Tensor(x._view.child(s, y._value)) for s, y in zip(picks, slices, strict=True))


def expand_dims(x: Any, /, axis: Any = 0) -> Tensor:
    """Add an axis of length 1 at each position given."""
    return view_of(ops.expand_dims, x, axis=integers(axis, "axis"))


def squeeze(x: Any, /, axis: Any) -> Tensor:
    """Remove axes of length 1."""
    return view_of(ops.squeeze, x, axis=integers(axis, "axis"))


def flip(x: Any, /, *, axis: Any = None) -> Tensor:
    """Reverse along some axes, or along all."""
    tensor = as_tensor(x)
    flipped = rules.axes_of(tensor.ndim, read_axes(axis))
    return tensor[tuple(slice(None, None, -1 if i in flipped else 1) for i in range(tensor.ndim))]


def permute_dims(x: Any, /, axes: Any) -> Tensor:
    """Put the axes in another order."""
    return view_of(ops.permute_dims, x, axes=integers(axes, "axes"))


def moveaxis(x: Any, source: Any, destination: Any, /) -> Tensor:
    """Move some axes, and keep the others in order."""
    tensor = as_tensor(x)
    old, new = (rules.axes_of(tensor.ndim, integers(z, "axes")) for z in (source, destination))
    if len(old) != len(new):
        raise InvalidArgumentError(f"axes {old} cannot move to {new}")
    order = [axis for axis in range(tensor.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return permute_dims(tensor, order)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """Give the elements another shape, in which one length may be -1.

    It is a view if NumPy's would be. `copy` insists on a copy, or on a view.
    """
    shape = integers(shape, "shape")
    if copy:
        return apply(ops.reshape, x, shape=shape)
    result = view_of(ops.reshape, x, shape=shape)
    if copy is not None and not result._view_depth:
        raise InvalidArgumentError(f"these elements cannot have shape {shape} without a copy")
    return result


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis. If `repeats` is a tensor, the length depends on data."""
    x = reshape(x, -1) if axis is None else tensor_of(x)
    axis = rules.axis_of(x.ndim, 0 if axis is None else integer(axis, "axis"))
    counts, length = tensor_of(repeats), None
    if not isinstance(repeats, Tensor) and (known := counts._value.array) is not None:
        rules.require_integers(counts._value.spec, "repeats")
        if (known < 0).any():
            raise InvalidArgumentError("repeats cannot be negative")
        # A single count applies to every element along the axis.
        times = x._value.spec.shape[axis] if known.size == 1 else 1
        length = rules.product([int(np.sum(known, dtype=object)), times])
    return apply(ops.repeat, x, counts, axis=axis, length=length)


def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Tensor:
    """Shift elements along axes, and bring round those that fall off the end."""
    shifts, along = integers(shift, "shift"), read_axes(axis)
    if along is not None and len(shifts) == 1:
        shifts *= len(along)
    return apply(ops.roll, x, shift=shifts, axis=along)


def tile(x: Any, repetitions: Any, /) -> Tensor:
    """Repeat the whole tensor along each axis."""
    return apply(ops.tile, x, repetitions=integers(repetitions, "repetitions"))


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """Pick slices along an axis. Without one, pick elements of the flattened tensor."""
    tensor, indices = tensor_of(x), tensor_of(indices)
    if axis is None and tensor.ndim != 1:
        tensor = reshape(tensor, -1)
    rules.require_integers(indices._value.spec, "indices")
    axis = rules.axis_of(tensor.ndim, 0 if axis is None else integer(axis, "axis"))
    return apply(indexing.getitem, tensor, indices, key=(*[indexing.ALL] * axis, indexing.TENSOR))


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """Pick elements along an axis, with other indices for each position on the other axes."""
    return apply(indexing.take_along_axis, x, indices, axis=integer(axis, "axis"))
