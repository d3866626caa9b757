"""Writes to a sharded variable, which must reach every shard or none."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, Shape
from ringleader.core.errors import RingleaderError
from ringleader.core.ops import Spec, find_op
from ringleader.runtime.ops.sharded.picking import checked
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import spans
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def commit(ranks: Ranks, *inputs: Any, op: str) -> Array:
    """Run a variable's op on each shard's cell, unless some rank never gets this far."""
    find_op(op).infer([Spec(x.dtype, x.shape) for x in inputs], {})
    _barrier(ranks)
    find_op(op).kernel(*inputs)
    # A rank that went on and failed would break the group, perhaps under one that is still in the
    # first barrier. It may break the second, but by then every rank has written.
    with contextlib.suppress(RingleaderError):
        _barrier(ranks)
    return np.empty(0, bool)


@spmd
def all_ready(ranks: Ranks, *inputs: Array) -> list[Array]:
    """Return the inputs once every rank has its own."""
    _barrier(ranks)
    return list(inputs)


@spmd
def own_rows(
    ranks: Ranks, indices: Array, updates: Array, *, lengths: Sequence[int], row: Shape
) -> list[Array]:
    """Return the indices and the updates for this rank's rows, given those for all."""
    span, indices = spans(lengths)[ranks.rank], checked(indices, sum(lengths))
    shape = (*indices.shape, *row)
    updates = np.broadcast_to(
        updates.reshape(updates.shape[max(0, updates.ndim - len(shape)) :]), shape
    )
    is_own = (span.start <= indices) & (indices < span.stop)
    return [indices[is_own] - span.start, updates[is_own]]


def _barrier(ranks: Ranks) -> None:
    ranks.all_reduce(np.ones(1))
