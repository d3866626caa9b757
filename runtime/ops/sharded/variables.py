"""A sharded variable's calls, each of which is one transaction over the cells of all its shards."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.core.dtypes import Array, Shape
from ringleader.core.errors import AbortedError, DataLossError, RingleaderError
from ringleader.core.ops import Spec, elementwise, find_op
from ringleader.core.ops.variables import Cell, assign
from ringleader.runtime import placement
from ringleader.runtime.ops.sharded.picking import checked
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import spans
from ringleader.runtime.ops.sharded.spmd import spmd

_versions = itertools.count(1)


class _Transaction(NamedTuple):
    on_gpus: bool
    # The first shard's version, and the one that a write will give it.
    version: int
    next_version: int


@contextlib.contextmanager
def _transaction(ranks: Ranks, cell: Cell) -> Iterator[_Transaction]:
    """Run a block on every rank, while no other call on the variable runs."""
    # Once every rank has come, none needs the client, so one that stops cannot keep the lock.
    on_gpus = _on_any(ranks, cell.gpu is not None)
    with ranks.critical_section(contextlib.nullcontext() if ranks.rank else cell.transaction_lock):
        versions = [0, 0] if ranks.rank else [cell.version, next(_versions)]
        transaction = _Transaction(on_gpus, *ranks.all_reduce(np.array(versions)).tolist())
        try:
            yield transaction
        finally:
            # A rank that has gone on may break this one, but by then all have run the block.
            with contextlib.suppress(RingleaderError):
                _on_any(ranks, False)


def _require_version(ranks: Ranks, cell: Cell, version: int) -> None:
    """If workers lose each other as a write begins, only some of them learn that it has."""
    if cell.version != version:
        raise DataLossError(
            f"shard {ranks.rank} of this variable is out of step with shard 0, since a write that "
            "failed reached only one of them. Assign the whole variable again"
        )


@contextlib.contextmanager
def _undone_if_any_fails(ranks: Ranks, cell: Cell) -> Iterator[None]:
    """A GPU may run out of memory halfway through a write, and on only some ranks."""
    old = cell.read()
    try:
        try:
            yield
        except Exception:
            _on_any(ranks, True)
            raise
        if _on_any(ranks, False):
            raise AbortedError("the write failed on another shard, and was undone")
    except Exception:
        cell.replace(old)
        raise


def _read(ranks: Ranks, cell: Cell) -> Array:
    with _transaction(ranks, cell) as transaction:
        _require_version(ranks, cell, transaction.version)
        return cell.read()


def _write(ranks: Ranks, cell: Any, *operands: Array, op: str, attributes: Sequence[Any]) -> Array:
    """Run a variable's op with each rank's attributes. A rank that has None keeps its shard."""
    definition, own = find_op(op), attributes[ranks.rank]
    # What may fail on only some ranks must do so before any has written.
    if own is not None:
        definition.infer([Spec(x.dtype, x.shape) for x in (cell, *operands)], dict(own))
        if ("op", elementwise.pow.name) in own:  # An integer refuses a negative exponent.
            elementwise.pow.kernel(np.ones((), cell.dtype), *placement.on_host(operands))
    with _transaction(ranks, cell) as transaction:
        with _undone_if_any_fails(ranks, cell) if transaction.on_gpus else contextlib.nullcontext():
            if definition is not assign:
                _require_version(ranks, cell, transaction.version)
            if own is not None:
                placement.evaluate(definition, [cell, *operands], dict(own), cell.gpu)
        cell.version = transaction.next_version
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


def _on_any(ranks: Ranks, holds: bool) -> bool:
    return bool(ranks.all_reduce(np.array([float(holds)]))[0])
