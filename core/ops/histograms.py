"""Ops that count elements into bins."""

from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, DType, accumulator, is_inexact
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import rules
from ringleader.core.ops.table import Spec, define

_DOUBLE = np.dtype(np.float64)


def _bincount_rule(x: Spec, *weights: Spec, minlength: int) -> Spec:
    rules.require_integers(x, "the bins' numbers")
    if x.ndim != 1 or rules.agree(x.shape, *(each.shape for each in weights)) is None:
        raise InvalidArgumentError("needs a vector, and as many weights if there are any")
    rules.new_tensor(_DOUBLE, (minlength,))
    for each in weights:
        if not np.can_cast(accumulator(each.dtype), _DOUBLE):
            raise InvalidTypeError(f"weights of {each.dtype} cannot be added as doubles")
    return Spec(_DOUBLE if weights else np.dtype(np.intp), (None,))


def _bincount(x: Array, *weights: Array, minlength: int) -> Array:
    counts: Array = np.bincount(x.astype(np.intp, copy=False), next(iter(weights), None), minlength)
    # With no elements, NumPy gives integers even for weights.
    return counts.astype(_DOUBLE, copy=False) if weights else counts


def _bincount_length(x: Array, *weights: Array, minlength: int) -> int:
    return max(minlength, int(x.max()) + 1 if x.size else 0)


def _edges_dtype(x: DType) -> DType:
    return accumulator(x) if x.kind == "V" else x if is_inexact(x) else _DOUBLE


def _bin_edges(x: Array, *, bins: int | None) -> Any:
    """Check the edges `x`, or make those of equal `bins` between the extremes of `x`."""
    if bins is None:
        return np.histogram_bin_edges(x[:0], x)
    return np.histogram_bin_edges(x.astype(_edges_dtype(x.dtype)), bins)


def _bin_edges_rule(x: Spec, *, bins: int | None) -> Spec:
    if x.ndim != 1:
        raise InvalidArgumentError(f"the edges must be a vector, not shape {x.shape}")
    return x if bins is None else rules.new_tensor(_edges_dtype(x.dtype), (bins + 1,))


bincount = define(
    "bincount",
    _bincount,
    _bincount_rule,
    None,
    lambda xp, g, y, x, weights, minlength: xp.take(g, x),
    linear=True,
    length=_bincount_length,
)
histogram = define(
    "histogram",
    rules.widened(lambda x, edges: np.histogram(x, edges)[0]),
    lambda x, edges: Spec(np.dtype(np.intp), (edges.shape[0] - 1,)),
)
bin_edges = define("bin_edges", _bin_edges, _bin_edges_rule)
