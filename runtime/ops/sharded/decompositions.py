"""Decompositions of tall and of wide matrices, by TSQR (Demmel, Grigori, Hoemmen and Langou, 2012).

Replacing blocks of rows by their R factors, again and again, turns a tall matrix A into a short
one B, where A = P @ B and P has orthonormal columns. One rank decomposes B, and all multiply the
factor that has B's rows by P.

The first n rows stay as they are. LAPACK's Householder reflections take their signs from those
rows, and see the others only through inner products, so B's factors have the signs that A's have.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.ops import decompositions
from ringleader.core.ops.rules import real_part
from ringleader.runtime.ops.sharded.products import slabs
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import gathered, rebalanced
from ringleader.runtime.ops.sharded.spmd import spmd

# A matrix is short enough for one rank with this many rows, or with four for each column.
_FEW_ROWS = 128
# A block of this many elements stays in a core's cache while it is factored.
_BLOCK_SIZE = 1 << 14

# Returns this rank's rows of P times a matrix.
_Expand: TypeAlias = Callable[[Array], Array]


@spmd
def qr(ranks: Ranks, x: Array, *, wide: bool, mode: Any) -> list[Array]:
    """Return Q and R. Like each result here, one that has the long side is split as `x` is."""
    if wide:
        return _wide_qr(ranks, x)
    short, expand = _shortened(ranks, x)
    q, r = _on_first(ranks, 2, lambda: np.linalg.qr(short, mode))
    if mode == "complete":
        own = r[..., _start(ranks, x.shape[-2]) :, :][..., : x.shape[-2], :]
        q, r = _completed(ranks, q, expand), np.zeros(x.shape, x.dtype)
        r[..., : own.shape[-2], :] = own
    else:
        q = expand(q)
    return [q.astype(x.dtype, copy=False), r.astype(x.dtype, copy=False)]


@spmd
def svd(ranks: Ranks, x: Array, *, wide: bool, full_matrices: bool) -> list[Array]:
    """Return U, the singular values and Vh."""
    turn = _turning(wide)
    short, expand = _shortened(ranks, turn(x))
    u, s, vh = _on_first(ranks, 3, lambda: np.linalg.svd(turn(short), full_matrices))
    long = vh.mT if wide else u
    long = _completed(ranks, long, expand) if full_matrices else expand(long)
    u, vh = (y.astype(x.dtype, copy=False) for y in ((u, long.mT) if wide else (long, vh)))
    return [u, s.astype(real_part(x.dtype)), vh]


@spmd
def svdvals(ranks: Ranks, x: Array, *, wide: bool) -> Array:
    """Return the singular values."""
    short, _ = _shortened(ranks, _turning(wide)(x), expands=False)
    (s,) = _on_first(ranks, 1, lambda: [np.linalg.svdvals(short)])
    return s.astype(real_part(x.dtype))


@spmd
def pinv(ranks: Ranks, x: Array, rtol: Array, *, wide: bool) -> Array:
    """Return the pseudo-inverse, which for a tall matrix is B's times P^H."""
    turn = _turning(wide)
    short, expand = _shortened(ranks, turn(x))
    (y,) = _on_first(ranks, 1, lambda: [decompositions.pinv.kernel(short, rtol)])
    y = expand(y.conj().mT)
    return turn(np.conjugate(y, out=y).mT).astype(x.dtype, copy=False)


def _turning(wide: bool) -> Callable[[Array], Array]:
    """Return what makes a wide matrix tall, and back. If A.T = P @ B, then A = B.T @ P.T."""
    return lambda x: x.mT if wide else x


def _start(ranks: Ranks, length: int) -> int:
    return sum(ranks.lengths(length)[: ranks.rank])


def _on_first(ranks: Ranks, count: int, work: Callable[[], Sequence[Array]]) -> list[Array]:
    """Compute arrays on one rank for all, since another processor may choose other signs."""
    return [ranks.broadcast(y, 0) for y in (work() if ranks.rank == 0 else [None] * count)]


def _wide_qr(ranks: Ranks, x: Array) -> list[Array]:
    """Q depends only on the leading square."""
    start = _start(ranks, x.shape[-1])
    own = x[..., : max(x.shape[-2] - start, 0)]
    square = gathered(ranks, own, x.ndim - 1).astype(accumulator(x.dtype), copy=False)
    q, leading = _on_first(ranks, 2, lambda: np.linalg.qr(square))
    r = (q.conj().mT @ x).astype(x.dtype, copy=False)
    r[..., : own.shape[-1]] = leading[..., start : start + own.shape[-1]]
    return [q.astype(x.dtype, copy=False), r]


def _shortened(ranks: Ranks, x: Array, expands: bool = True) -> tuple[Array, _Expand]:
    """Return B, which is all on the first rank, and a way to multiply by P if that is wanted."""
    axis, columns = x.ndim - 2, x.shape[-1]
    lengths, few = ranks.lengths(x.shape[axis]), max(_FEW_ROWS, 4 * columns)
    total = sum(lengths)
    if total > few and max(lengths) >= few:
        kept = min(max(columns - sum(lengths[: ranks.rank]), 0), x.shape[axis])
        x, last = _factor_blocks(x, kept, max(few, _BLOCK_SIZE // columns), expands)
    else:
        # Rows come together on fewer ranks, which makes a tree of the reduction.
        fewer = [min(max(total - rank * few, 0), few) for rank in range(ranks.size)]
        x = rebalanced(ranks, x, axis, fewer)

        def last(y: Array) -> Array:
            return rebalanced(ranks, y, axis, lengths)

    if total <= few:
        own = np.s_[..., : x.shape[axis], :]
        return x.astype(accumulator(x.dtype), copy=False), lambda y: last(y[own])
    short, first = _shortened(ranks, x, expands)
    return short, lambda y: last(first(y))


def _factor_blocks(x: Array, kept: int, height: int, expands: bool) -> tuple[Array, _Expand]:
    """Replace each block of rows by its R factor, except for the first `kept` rows."""
    dtype = accumulator(x.dtype)
    blocks = [np.s_[..., start : start + height, :] for start in range(kept, x.shape[-2], height)]
    q, rs = np.empty(x.shape if expands else 0, dtype), [x[..., :kept, :].astype(dtype)]
    for block in blocks:
        rows = x[block].astype(dtype, copy=False)
        if expands:
            q[block][..., : min(rows.shape[-2:])], r = np.linalg.qr(rows)
        else:
            r = np.linalg.qr(rows, "r")  # type: ignore[assignment]
        rs.append(r)
    cuts = [*itertools.accumulate(r.shape[-2] for r in rs[:-1])]

    def expand(y: Array) -> Array:
        # A result that has Q's shape overwrites it.
        shape = (*q.shape[:-1], y.shape[-1])
        result = q if shape == q.shape else np.empty(shape, dtype)
        result[..., :kept, :], *pieces = np.split(y, cuts, -2)
        for block, piece in zip(blocks, pieces, strict=True):
            result[block] = q[block][..., : piece.shape[-2]] @ piece
        return result

    return np.concatenate(rs, -2), expand


def _completed(ranks: Ranks, factor: Array, expand: _Expand) -> Array:
    """Return this rank's rows of A's square factor, which is I + P @ (B's - I) @ P^H."""
    axis = factor.ndim - 2
    identity = np.broadcast_to(np.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    left, p = expand(factor - identity), expand(identity)
    lengths = ranks.lengths(p.shape[-2])
    result = np.empty((*p.shape[:-1], sum(lengths)), p.dtype)
    for span, slab in slabs(ranks, p, axis, axis):
        np.matmul(left, slab.conj().mT, out=result[..., span.start : span.stop])
    rows = np.arange(p.shape[-2])
    result[..., rows, rows + sum(lengths[: ranks.rank])] += 1
    return result
