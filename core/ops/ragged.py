"""Ops on rows of different lengths: row i is `values[splits[i]:splits[i + 1]]`."""

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import rules, statistics
from ringleader.core.ops.table import Spec, define


def _checked_splits(splits: Array, values: Array) -> Array:
    splits = splits.astype(np.int64, copy=False)
    if splits[0] != 0 or splits[-1] != len(values) or (splits[1:] < splits[:-1]).any():
        raise InvalidArgumentError(
            f"row splits must rise from 0 to {len(values)}, the number of values"
        )
    return splits


def _splits_rule(splits: Spec, values: Spec) -> Spec:
    rules.require_integers(splits, "row splits")
    rules.require_ndim(values, 1)
    if splits.ndim != 1 or splits.shape == (0,):
        raise InvalidArgumentError(f"row splits are a vector that starts with 0, not {splits}")
    return Spec(np.dtype(np.int64), splits.shape)


def _row_sums(values: Array, splits: Array) -> Array:
    dtype = statistics.sum.kernel(values[:0], axis=None, dtype=None, keepdims=False).dtype
    sums = np.zeros((len(splits) - 1, *values.shape[1:]), dtype)
    # For an empty row, reduceat would give the next row's first value.
    filled = splits[1:] > splits[:-1]
    sums[filled] = np.add.reduceat(values, splits[:-1][filled], dtype=accumulator(dtype))
    return sums


def _row_sums_rule(values: Spec, splits: Spec) -> Spec:
    dtype = statistics.sum.rule(values, axis=None, dtype=None, keepdims=False).dtype
    return Spec(dtype, (rules.total([splits.shape[0], -1]), *values.shape[1:]))


row_splits = define("ragged.row_splits", _checked_splits, _splits_rule, takes_strings=True)
row_sums = define(
    "ragged.row_sums",
    _row_sums,
    _row_sums_rule,
    lambda xp, g, y, values, splits: xp.repeat(g, xp.diff(splits), axis=0),
    linear=True,
)
