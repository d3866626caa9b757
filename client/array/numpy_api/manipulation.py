"""The counterparts of NumPy's functions that make, rearrange, sort and search arrays."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.array import creation, elementwise, linalg, searching, statistics
from ringleader.client.array import manipulation as xp
from ringleader.client.array.histograms import bincount
from ringleader.client.array.promotion import astype
from ringleader.client.dispatch.values import BorrowedValue
from ringleader.client.tensors.tensor import Tensor, as_tensor, copy_of, known_shape, tensor_of
from ringleader.core.arguments import integer, integers
from ringleader.core.dtypes import as_dtype, is_string
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import rules

_STABLE_KINDS = {None: False, "quicksort": False, "stable": True, "mergesort": True}


def _full_like(x: Any, fill_value: Any, /, *, dtype: Any = None, shape: Any = None) -> Any:
    x = as_tensor(x)
    if is_string(dtype := as_dtype(x.dtype if dtype is None else dtype)) or np.ndim(fill_value):
        return NotImplemented
    value = fill_value if isinstance(fill_value, Tensor) else np.full((), fill_value, dtype)
    if shape is None:
        return creation.full_like(x, value, dtype=dtype)
    return creation.full(shape, value, dtype=dtype, device=x.device)


def _filled_with(value: int) -> Callable[..., Any]:
    return lambda x, /, dtype=None, *, shape=None: _full_like(x, value, dtype=dtype, shape=shape)


def ravel(x: Any, /) -> Tensor:
    """Flatten. Unlike `reshape`, it gives a view only of elements that lie side by side."""
    flat = xp.reshape(x, -1)
    step = flat.itemsize if isinstance(flat._view.base.value, BorrowedValue) else 1
    layout = flat._view.layout
    return flat if layout.strides == (step,) or layout.shape == (1,) else copy_of(flat)


def _transpose(x: Any, /, *, axes: Any = None) -> Tensor:
    return xp.permute_dims(x, range(as_tensor(x).ndim)[::-1] if axes is None else axes)


def _swapaxes(x: Tensor, first: int, second: int, /) -> Tensor:
    order = list(range(x.ndim))
    i, j = (rules.axis_of(x.ndim, integer(axis, "axis")) for axis in (first, second))
    order[i], order[j] = j, i
    return xp.permute_dims(x, order)


def _squeeze(x: Tensor, /, *, axis: Any = None) -> Tensor:
    if axis is None:
        axis = [i for i, length in enumerate(known_shape(x)) if length == 1]
    return xp.squeeze(x, axis)


def _at_least(ndim: int, x: Any) -> Tensor:
    x = as_tensor(x)
    return xp.expand_dims(x, range(ndim - x.ndim)) if x.ndim < ndim else x


def _each_at_least(ndim: int, /, *arrays: Any) -> Any:
    results = tuple(_at_least(ndim, x) for x in arrays)
    return results[0] if len(results) == 1 else results


def _joined(
    join: Callable[..., Tensor], arrays: Any, /, axis: Any = 0, *, dtype: Any = None
) -> Any:
    if dtype is not None:
        arrays = [*map(tensor_of, arrays)]
        if not all(np.can_cast(x.dtype, dtype, "same_kind") for x in arrays):
            return NotImplemented
        arrays = [astype(x, dtype, copy=False) for x in arrays]
    return join(arrays, axis=axis)


def _hstack(arrays: Any, /) -> Tensor:
    parts = [_at_least(1, x) for x in arrays]
    return xp.concat(parts, axis=int(parts[0].ndim > 1))


def _column_stack(arrays: Any, /) -> Tensor:
    columns = [xp.reshape(x, (-1, 1)) if x.ndim < 2 else x for x in map(as_tensor, arrays)]
    return xp.concat(columns, axis=1)


def _array_split(x: Any, sections: Any, /, *, axis: int = 0) -> list[Tensor]:
    x = as_tensor(x)
    axis = rules.axis_of(x.ndim, integer(axis, "axis"))
    if np.ndim(sections):
        cuts = sections.tolist() if isinstance(sections, Tensor) else sections
    elif (count := int(sections)) > 0:
        least, extra = divmod(known_shape(x)[axis], count)
        cuts = [i * least + min(i, extra) for i in range(1, count)]
    else:
        raise InvalidArgumentError(f"a tensor cannot be split into {count} sections")
    ranges = itertools.pairwise([None, *cuts, None])
    return [x[(*[slice(None)] * axis, slice(*bounds))] for bounds in ranges]


def _split(x: Any, sections: Any, /, *, axis: int = 0) -> list[Tensor]:
    parts = _array_split(x, sections, axis=axis)
    if not np.ndim(sections) and parts[0].shape[axis] != parts[-1].shape[axis]:
        raise InvalidArgumentError(f"shape {np.shape(x)} has no {sections} equal sections")
    return parts


def _roll(x: Any, shift: Any, /, *, axis: Any = None) -> Tensor:
    shifts = integers(shift, "shift")
    return xp.roll(x, shifts if np.size(axis) > 1 else sum(shifts), axis=axis)


def _triangle(function: Callable[..., Tensor], x: Tensor, /, *, k: int = 0) -> Any:
    return function(x, k=k) if x.ndim > 1 else NotImplemented


def diagonal(x: Any, /, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return a diagonal, by default of the first two axes."""
    return linalg.diagonal(xp.moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


def _diag(x: Tensor, /, *, k: int = 0) -> Any:
    if x.ndim == 1 and k == 0:
        on_diagonal = creation.eye(known_shape(x)[0], dtype=bool, device=x.device)
        return elementwise.where(on_diagonal, x, False)
    return diagonal(x, offset=k) if x.ndim == 2 else NotImplemented


def _where(condition: Any, /, *choices: Any) -> Any:
    if len(choices) == 2:
        return elementwise.where(condition, *choices)
    return NotImplemented if choices else searching.nonzero(condition)


def _argwhere(x: Tensor, /) -> Any:
    return xp.stack(searching.nonzero(x), axis=1) if x.ndim else NotImplemented


def _sort(
    function: Callable[..., Tensor],
    x: Any,
    /,
    *,
    axis: int | None = -1,
    kind: str | None = None,
    stable: bool = False,
) -> Any:
    if kind not in _STABLE_KINDS:
        return NotImplemented
    x, axis = (xp.reshape(x, -1), 0) if axis is None else (x, axis)
    return function(x, axis=axis, stable=stable or _STABLE_KINDS[kind])


def _searchsorted(x: Any, wanted: Any, /, *, side: str = "left", sorter: Any = None) -> Tensor:
    # Here, as in `isin`, NumPy does not round a Python number to the array's dtype.
    return searching.searchsorted(tensor_of(x), tensor_of(wanted), side=side, sorter=sorter)


def _isin(x: Any, members: Any, /, *, invert: bool = False) -> Tensor:
    return searching.isin(tensor_of(x), tensor_of(members), invert=invert)


def _unique(
    x: Tensor,
    /,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """Unlike the standard, NumPy takes all NaNs for one element."""
    if x.dtype.kind not in "biuf":
        return NotImplemented
    wanted = (True, return_index, return_inverse, return_counts)
    results = [*searching.unique_all(x)] if any(wanted[1:]) else [searching.unique_values(x)]
    if x.dtype.kind == "f":
        is_nan = elementwise.isnan(results[0])
        results[:2] = [each[statistics.cumulative_sum(is_nan) <= 1] for each in results[:2]]
        if return_inverse or return_counts:
            inverse = elementwise.minimum(results[2], statistics.count_nonzero(~is_nan))
            results[2:] = inverse, bincount(xp.reshape(inverse, -1))
    return tuple(itertools.compress(results, wanted)) if any(wanted[1:]) else results[0]


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.append: lambda x, more, /, *, axis=None: xp.concat([x, more], axis=axis),
    np.argsort: functools.partial(_sort, searching.argsort),
    np.argwhere: _argwhere,
    np.array_split: _array_split,
    np.astype: lambda x, dtype, /, *, copy=True: astype(x, dtype, copy=copy),
    np.atleast_1d: functools.partial(_each_at_least, 1),
    np.atleast_2d: functools.partial(_each_at_least, 2),
    np.broadcast_arrays: xp.broadcast_arrays,
    np.broadcast_to: xp.broadcast_to,
    np.column_stack: _column_stack,
    np.concatenate: functools.partial(_joined, xp.concat),
    np.copy: copy_of,
    np.diag: _diag,
    np.diagonal: diagonal,
    np.empty_like: _filled_with(0),
    np.expand_dims: xp.expand_dims,
    np.flatnonzero: lambda x, /: searching.nonzero(xp.reshape(x, -1))[0],
    np.flip: xp.flip,
    np.full_like: _full_like,
    np.hstack: _hstack,
    np.isin: _isin,
    np.meshgrid: lambda *xs, indexing="xy": creation.meshgrid(*map(ravel, xs), indexing=indexing),
    np.moveaxis: xp.moveaxis,
    np.nonzero: searching.nonzero,
    np.ones_like: _filled_with(1),
    np.ravel: ravel,
    np.repeat: xp.repeat,
    np.reshape: xp.reshape,
    np.roll: _roll,
    np.searchsorted: _searchsorted,
    np.sort: functools.partial(_sort, searching.sort),
    np.split: _split,
    np.squeeze: _squeeze,
    np.stack: functools.partial(_joined, xp.stack),
    np.swapaxes: _swapaxes,
    np.take: xp.take,
    np.take_along_axis: lambda x, indices, /, axis=-1: xp.take_along_axis(x, indices, axis=axis),
    np.tile: xp.tile,
    np.transpose: _transpose,
    np.tril: functools.partial(_triangle, creation.tril),
    np.triu: functools.partial(_triangle, creation.triu),
    np.unique: _unique,
    np.unique_all: searching.unique_all,
    np.unique_counts: searching.unique_counts,
    np.unique_inverse: searching.unique_inverse,
    np.unique_values: searching.unique_values,
    np.unstack: xp.unstack,
    np.vstack: lambda arrays, /: xp.concat([_at_least(2, x) for x in arrays]),
    np.where: _where,
    np.zeros_like: _filled_with(0),
}
