"""Functions of each matrix in the last two axes."""

import math
from typing import Any, NamedTuple

from ringleader.client.array import statistics
from ringleader.client.array.arguments import diagonal_offset
from ringleader.client.array.creation import eye, zeros_like
from ringleader.client.array.elementwise import unary
from ringleader.client.array.library_errors import apply_for_caller
from ringleader.client.array.manipulation import broadcast_to
from ringleader.client.array.promotion import astype, finfo
from ringleader.client.tensors.operands import operand_for
from ringleader.client.tensors.tensor import (
    Tensor,
    apply_all,
    as_tensor,
    known_shape,
    tensor_of,
    view_of,
)
from ringleader.core.arguments import integer
from ringleader.core.dtypes import is_inexact, named
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import decompositions, linalg, rules
from ringleader.core.text import quoted

_DOUBLE = named("float64")


class Eigen(NamedTuple):
    """Eigenvalues, and a column of unit length for each."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    """Orthonormal columns, and an upper triangle."""

    Q: Tensor
    R: Tensor


class Slogdet(NamedTuple):
    """A determinant's sign, and the logarithm of its magnitude."""

    sign: Tensor
    logabsdet: Tensor


class SVD(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    """A solution, each column's sum of squared errors, and the matrix's rank and `svdvals`."""

    x: Tensor
    residuals: Tensor
    rank: Tensor
    s: Tensor


det = unary(decompositions.det, "the determinant")


def eigvalsh(x: Any, /) -> Tensor:
    """Return the eigenvalues of `eigh`."""
    return apply_for_caller(decompositions.eigvalsh, x)[0]


def inv(x: Any, /) -> Tensor:
    """Return the inverse. A singular matrix is an error."""
    return apply_for_caller(decompositions.inv, x)[0]


def svdvals(x: Any, /) -> Tensor:
    """Return the singular values, largest first."""
    return apply_for_caller(decompositions.svdvals, x)[0]


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """Factor a positive-definite matrix. Only the triangle that is returned is read."""
    if upper:
        return cholesky(tensor_of(x).mT).mT
    return apply_for_caller(decompositions.cholesky, x)[0]


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """Return a diagonal, as a read-only view. A positive `offset` is above the main one."""
    return view_of(linalg.diagonal, x, offset=diagonal_offset(offset, "offset"))


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """Sum a diagonal."""
    return statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def eig(x: Any, /) -> Eigen:
    """Return complex eigenvalues and eigenvectors."""
    return Eigen(*apply_for_caller(decompositions.eig, x))


def eigvals(x: Any, /) -> Tensor:
    """Return complex eigenvalues."""
    return eig(x).eigenvalues


def eigh(x: Any, /) -> Eigen:
    """Decompose a Hermitian matrix, smallest eigenvalue first. Only its lower triangle is read."""
    return Eigen(*apply_for_caller(decompositions.eigh, x))


def qr(x: Any, /, *, mode: str = "reduced") -> QR:
    """Factor into Q and R. With mode "complete", Q is square."""
    return QR(*apply_all(decompositions.qr, x, mode=str(mode)))


def slogdet(x: Any, /) -> Slogdet:
    """Return the determinant in a form that does not overflow."""
    return Slogdet(*apply_all(decompositions.slogdet, x))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """Return the singular value decomposition. With `full_matrices`, U and Vh are square."""
    return SVD(*apply_for_caller(decompositions.svd, x, full_matrices=bool(full_matrices)))


def solve(x1: Any, x2: Any, /) -> Tensor:
    """Solve `x1 @ result == x2`, where `x2` is one vector or has a column for each system."""
    if (right := tensor_of(x2)).ndim == 1:
        return solve(x1, right[:, None])[..., 0]
    return apply_for_caller(decompositions.solve, x1, right)[0]


def _tolerance(x: Tensor, rtol: Any) -> Tensor:
    rules.require_ndim(x._value.spec, 2)
    info = finfo(x)
    rtol = max(known_shape(x)[-2:]) * info.eps if rtol is None else rtol
    return Tensor(operand_for(rtol, info.dtype))


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """Return the pseudo-inverse. Singular values up to `rtol` times the largest count as 0."""
    x = tensor_of(x)
    return apply_for_caller(decompositions.pinv, x, _tolerance(x, rtol))[0]


def lstsq(a: Any, b: Any, /, rcond: float | None = None) -> LeastSquares:
    """Return the shortest `x` that brings `a @ x` nearest to `b`, a vector or several columns.

    Singular values up to `rcond` times the largest count as 0. `residuals` is empty unless `a`
    is tall and has full rank. As in NumPy, the work is done in double precision.
    """
    a, b = tensor_of(a), tensor_of(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or known_shape(a)[0] != known_shape(b)[0]:
        raise InvalidArgumentError(f"lstsq cannot solve shape {a.shape} for shape {b.shape}")
    dtype = rules.promote(*(x.dtype if is_inexact(x.dtype) else _DOUBLE for x in (a, b)))
    (m, n), wide, real = a.shape, rules.promote(dtype, _DOUBLE), rules.real_part(dtype)
    eps = finfo(wide).eps
    rcond = eps * max(m, n) if rcond is None else float(rcond)
    rcond = rcond if 0 < rcond < 1 else eps / 2  # LAPACK's choice.
    a, columns = (astype(x, wide, copy=False) for x in (a, b if b.ndim == 2 else b[:, None]))

    r, c = a, columns
    if m > n:
        q, r = qr(a)
        c = q.conj().mT @ columns
    # Unlike the SVD's, its gradient is finite where singular values are equal.
    inverse = pinv(r, rtol=rcond)
    x = inverse @ c
    # A product with an inverse leaves a needlessly large residual, which refinement removes.
    for _ in range(2):
        x = x + inverse @ (c - r @ x)

    s = svdvals(r)
    rank = statistics.sum(s > rcond * s[:1], dtype="int32")
    errors = columns - a @ x
    squares = statistics.sum((errors * errors.conj()).real, axis=0)
    residuals = squares[broadcast_to(rank == n, squares.shape)] if m > n else squares[:0]
    x = astype(x if b.ndim == 2 else x[:, 0], dtype)
    return LeastSquares(x, astype(residuals, real), rank, astype(s, real))


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """Count the singular values above `rtol` times the largest."""
    x = tensor_of(x)
    values, tolerance = svdvals(x), _tolerance(x, rtol)
    tolerance = tolerance[..., None] if tolerance.ndim else tolerance
    return statistics.count_nonzero(values > values[..., :1] * tolerance, axis=-1)


def matrix_power(x: Any, n: int, /) -> Tensor:
    """Multiply `n` copies of a square matrix, or of its inverse if `n` is negative."""
    base, n = tensor_of(x), integer(n, "n")
    shape = base._value.spec.shape
    if base.ndim < 2 or rules.agree(shape[-1:], shape[-2:-1]) is None:
        raise InvalidArgumentError(f"matrix_power needs square matrices, not shape {shape}")
    if n == 0:
        zeros = zeros_like(base)
        return zeros + eye(known_shape(base)[-1], dtype=base.dtype, device=zeros.device)
    if n == 1:
        return as_tensor(x)
    result = base = inv(base) if n < 0 else base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """Return the `ord`-norm of the elements along some axes, or along all."""
    if isinstance(ord, str):
        raise InvalidArgumentError(f"there is no vector norm {quoted(ord)}")
    return statistics.reduce(linalg.vector_norm, x, axis, keepdims, ord=float(ord))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """Return the norm "fro", "nuc", or of order 1, 2 or inf, or their negatives."""
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, ord=1)
    else:
        raise InvalidArgumentError(f"there is no matrix norm {quoted(ord)}")
    norm = vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else math.copysign(math.inf, ord))
    return norm[..., None, None] if keepdims else norm
