"""A sharded variable's calls, each of which is one transaction over the cells of all its shards."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, Shape
from ringleader.core.errors import AbortedError, RingleaderError
from ringleader.core.ops import Spec, elementwise, find_op
from ringleader.core.ops.variables import Cell
from ringleader.runtime import placement
from ringleader.runtime.ops.sharded.picking import checked
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import spans
from ringleader.runtime.ops.sharded.spmd import spmd


@contextlib.contextmanager
def _transaction(ranks: Ranks, cell: Cell) -> Iterator[bool]:
    """Run a block on every rank or on none, while no other call on the variable runs.

    The block is told whether any shard is on a GPU.
    """
    # Once every rank has come, none needs the client, so one that stops cannot keep the lock.
    on_gpus = _on_any(ranks, cell.gpu is not None)
    with ranks.critical_section(contextlib.nullcontext() if ranks.rank else cell.transaction_lock):
        _barrier(ranks)
        try:
            yield on_gpus
        finally:
            # A rank that has gone on may break this one, but by then all have run the block.
            with contextlib.suppress(RingleaderError):
                _barrier(ranks)


@contextlib.contextmanager
def _undone_if_any_fails(ranks: Ranks, cell: Cell) -> Iterator[None]:
    """A GPU may run out of memory halfway through a write, and on only some ranks."""
    old, failed = cell.read(), True
    try:
        yield
        failed = False
    finally:
        if failed := _on_any(ranks, failed):
            cell.replace(old)
    if failed:
        raise AbortedError("the write failed on another shard, and was undone")


def _read(ranks: Ranks, cell: Cell) -> Array:
    with _transaction(ranks, cell):
        return cell.read()


def _write(ranks: Ranks, cell: Any, *operands: Array, op: str, attributes: Sequence[Any]) -> Array:
    """Run a variable's op with each rank's attributes. A rank that has None keeps its shard."""
    definition, own = find_op(op), attributes[ranks.rank]
    # What may fail on only some ranks must do so before any has written.
    if own is not None:
        definition.infer([Spec(x.dtype, x.shape) for x in (cell, *operands)], dict(own))
        if ("op", elementwise.pow.name) in own:  # An integer refuses a negative exponent.
            elementwise.pow.kernel(np.ones((), cell.dtype), *placement.on_host(operands))
    with (
        _transaction(ranks, cell) as on_gpus,
        _undone_if_any_fails(ranks, cell) if on_gpus else contextlib.nullcontext(),
    ):
        if own is not None:
            placement.evaluate(definition, [cell, *operands], dict(own), cell.gpu)
    return np.empty(0, bool)


_access = functools.partial(spmd, stays_on_gpu=True)
# The op for each kind of access, by which a client orders them.
BY_ACCESS = {
    "read": _access(
        _read, "read", access="read", joint_gradient=lambda xp, g, *_, **__: g, linear=True
    ),
    "fetch": _access(_read, "fetch", access="fetch"),
    "update": _access(_write, "update", access="update"),
    "assign": _access(_write, "assign", access="assign"),
}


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
    _on_any(ranks, False)


def _on_any(ranks: Ranks, holds: bool) -> bool:
    return bool(ranks.all_reduce(np.array([float(holds)]))[0])
