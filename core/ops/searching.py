"""Ops that sort, search, and find distinct elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import indexing, rules
from ringleader.core.ops.rules import widened
from ringleader.core.ops.statistics import reduction
from ringleader.core.ops.table import OpDef, Spec, define

_INDEX = np.dtype(np.intp)
_SOME_INDICES = Spec(_INDEX, (None,))
# CuPy's sorts have no `stable` keyword.
_KIND: Any = {False: None, True: "stable"}


def _position_of(name: str, function: Callable[..., Any]) -> OpDef:
    def kernel(x: Array, *, axis: tuple[int] | None, keepdims: bool) -> Any:
        return function(x, axis and axis[0], keepdims=keepdims)

    return reduction(name, widened(kernel), needs_elements=True)


def _argsort(x: Array, *, axis: int, descending: bool, stable: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, kind=_KIND[stable])
    # Reversing both before and after keeps equal elements in their order.
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind=_KIND[stable]), axis)


def _sort(x: Array, *, axis: int, descending: bool, stable: bool) -> Array:
    if not descending:
        return np.sort(x, axis, kind=_KIND[stable])
    return np.flip(np.sort(np.flip(x, axis), axis, kind=_KIND[stable]), axis).copy()


def _sort_rule(x: Spec, *, axis: int, **_: bool) -> Spec:
    rules.axis_of(x.ndim, axis)
    return x


def _sort_gradient(xp: Any, g: Any, y: Any, x: Any, axis: int, **options: bool) -> Any:
    order = xp.argsort(x, axis=axis, **options)
    return xp.apply(indexing.add_along_axis, xp.zeros_like(g), g, order, axis=axis)


def _searchsorted_rule(x: Spec, wanted: Spec, *, side: str) -> Spec:
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"side must be 'left' or 'right', not {side!r}")
    if x.ndim != 1:
        raise InvalidArgumentError(f"searches a vector, not shape {x.shape}")
    return Spec(_INDEX, wanted.shape)


def _isin_rule(x: Spec, members: Spec, *, invert: bool) -> Spec:
    rules.promote(x.dtype, members.dtype)
    return Spec(np.dtype(bool), x.shape)


def _nonzero_rule(x: Spec) -> list[Spec]:
    rules.require_ndim(x, 1)
    return [_SOME_INDICES] * x.ndim


def _unique(x: Array, *, first: bool, inverse: bool, counts: bool) -> list[Array]:
    wide = x.astype(accumulator(x.dtype), copy=False)
    found: Any = np.unique(wide, first, inverse, counts, equal_nan=False)  # type: ignore[call-overload]
    values, *rest = found if isinstance(found, tuple) else [found]
    if inverse:
        place = 1 if first else 0
        rest[place] = rest[place].reshape(x.shape)
    return [values.astype(x.dtype, copy=False), *rest]


def _count_distinct(x: Array, **_: bool) -> int:
    ordered = x.astype(accumulator(x.dtype), order="C").reshape(-1)
    ordered.sort()
    return min(x.size, 1) + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _unique_rule(x: Spec, *, first: bool, inverse: bool, counts: bool) -> list[Spec]:
    extras = [_SOME_INDICES] * first + [Spec(_INDEX, x.shape)] * inverse + [_SOME_INDICES] * counts
    return [Spec(x.dtype, (None,)), *extras]


def _unless_all_nan(positions: Array, all_nan: Array) -> Array:
    if all_nan.any():
        raise InvalidArgumentError("every element of a slice is NaN")
    return positions


argmax = _position_of("argmax", np.argmax)
argmin = _position_of("argmin", np.argmin)
unless_all_nan = define("unless_all_nan", _unless_all_nan, lambda positions, all_nan: positions)
sort = define("sort", widened(_sort), _sort_rule, _sort_gradient, takes_strings=True)
argsort = define(
    "argsort",
    widened(_argsort),
    lambda x, **options: Spec(_INDEX, _sort_rule(x, **options).shape),
    takes_strings=True,
)
searchsorted = define("searchsorted", widened(np.searchsorted), _searchsorted_rule)
isin = define("isin", widened(np.isin), _isin_rule, takes_strings=True)
nonzero = define(
    "nonzero",
    lambda x: [np.ascontiguousarray(indices) for indices in np.nonzero(x)],
    _nonzero_rule,
    many_outputs=True,
    length=lambda x: int(np.count_nonzero(x)),
)
unique = define(
    "unique",
    _unique,
    _unique_rule,
    many_outputs=True,
    takes_strings=True,
    length=_count_distinct,
    max_length=np.size,
)
