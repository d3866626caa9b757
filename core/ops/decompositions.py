"""The ops that LAPACK does, on stacks of matrices.

Eigenvectors and singular vectors are defined only up to a phase, so their gradients are right for
results that do not depend on it, and infinite where two eigenvalues or singular values are equal.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, DType, is_inexact
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, UnimplementedError
from ringleader.core.ops import rules
from ringleader.core.ops.calculus import adjoint, conj, lengths
from ringleader.core.ops.rules import real_part, widened, with_imaginary_part
from ringleader.core.ops.table import Dims, Gradient, OpDef, Spec, define


def _lapack(
    name: str,
    kernel: Callable[..., Any],
    rule: Callable[..., Any],
    *gradients: Gradient,
    square: bool = True,
    **options: Any,
) -> OpDef:
    """`rule` gets the first input's dtype, the shape of its stack, and its rows and columns."""

    def checked_rule(x: Spec, *others: Spec, **attributes: Any) -> Any:
        if not is_inexact(x.dtype):
            raise InvalidTypeError(f"needs a floating-point tensor, not {x.dtype}")
        rules.require_ndim(x, 2)
        if any(each.dtype.char in "gG" for each in (x, *others)):
            raise InvalidTypeError("LAPACK has no long doubles")
        if square and rules.agree(x.shape[-1:], x.shape[-2:-1]) is None:
            raise InvalidArgumentError(f"needs square matrices, not shape {x.shape}")
        return rule(x.dtype, x.shape[:-2], *x.shape[-2:], *others, **attributes)

    return define(f"linalg.{name}", widened(kernel), checked_rule, *gradients, **options)


def _shorter(m: Any, n: Any) -> Any:
    return None if None in (m, n) else min(m, n)


def _same(dtype: DType, stack: Dims, m: Any, n: Any) -> Spec:
    return Spec(dtype, (*stack, m, n))


def _solve_rule(dtype: DType, stack: Dims, m: Any, n: Any, b: Spec) -> Spec:
    if b.ndim < 2 or rules.agree((m,), b.shape[-2:-1]) is None:
        raise InvalidArgumentError(f"shape {b.shape} is no right-hand side for {m} equations")
    return Spec(rules.promote(dtype, b.dtype), rules.broadcast(stack, b.shape[:-2]) + b.shape[-2:])


def _svd_rule(dtype: DType, stack: Dims, m: Any, n: Any, *, full_matrices: bool) -> list[Spec]:
    k = _shorter(m, n)
    return [
        Spec(dtype, (*stack, m, m if full_matrices else k)),
        Spec(real_part(dtype), (*stack, k)),
        Spec(dtype, (*stack, n if full_matrices else k, n)),
    ]


def _qr_rule(dtype: DType, stack: Dims, m: Any, n: Any, *, mode: str) -> list[Spec]:
    if mode not in ("reduced", "complete"):
        raise InvalidArgumentError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    k = m if mode == "complete" else _shorter(m, n)
    return [Spec(dtype, (*stack, m, k)), Spec(dtype, (*stack, k, n))]


def _eigh_rule(dtype: DType, stack: Dims, m: Any, n: Any) -> list[Spec]:
    return [Spec(real_part(dtype), (*stack, n)), Spec(dtype, (*stack, m, n))]


def _eig_rule(dtype: DType, stack: Dims, m: Any, n: Any) -> list[Spec]:
    return [Spec(with_imaginary_part(dtype), (*stack, *tail)) for tail in ((n,), (m, n))]


def _eig(x: Array) -> tuple[Array, ...]:
    return tuple(y.astype(with_imaginary_part(x.dtype), copy=False) for y in np.linalg.eig(x))


def _eye(xp: Any, x: Any) -> Any:
    return xp.eye(*lengths(x, -1), dtype=x.dtype)


def _lower_half(xp: Any, x: Any) -> Any:
    """The lower triangle, with half the diagonal."""
    return (xp.tril(x) + xp.tril(x, k=-1)) / 2


def _from_lower(xp: Any, g: Any) -> Any:
    """Turn a Hermitian matrix's gradient into that of the triangle that LAPACK reads."""
    return _lower_half(xp, g + adjoint(xp, g))


def _over_gaps(xp: Any, x: Any, values: Any) -> Any:
    """Divide x[i, j] by values[j] - values[i], and clear the diagonal."""
    eye = _eye(xp, values)
    return x * (1 - eye) / (values[..., None, :] - values[..., None] + eye)


def _solve_adjoint(xp: Any, a: Any, b: Any) -> Any:
    return xp.linalg.solve(adjoint(xp, a), b)


def _solve_gradients(xp: Any, g: Any, y: Any, a: Any, b: Any) -> list[Any]:
    of_b = _solve_adjoint(xp, a, g)
    return [-of_b @ adjoint(xp, y), of_b]


def _slogdet_gradient(xp: Any, g: Any, y: Any, x: Any) -> Any:
    scale = xp.zeros_like(y[1]) if g[1] is None else g[1]
    if g[0] is not None and x.dtype.kind == "c":
        scale = scale + 1j * xp.imag(g[0] * xp.conj(y[0]))
    return scale[..., None, None] * adjoint(xp, xp.linalg.inv(x))


def _det_gradient(xp: Any, g: Any, y: Any, x: Any) -> Any:
    return (g * conj(xp, y))[..., None, None] * adjoint(xp, xp.linalg.inv(x))


def _cholesky_gradient(xp: Any, g: Any, y: Any, x: Any) -> Any:
    half = _solve_adjoint(xp, y, _lower_half(xp, adjoint(xp, y) @ xp.tril(g)))
    return _from_lower(xp, _solve_adjoint(xp, y, adjoint(xp, half)))


def _eigh_gradient(xp: Any, g: Any, y: Any, x: Any) -> Any:
    values, vectors = y
    inner = 0 if g[0] is None else g[0][..., None] * _eye(xp, x)
    if g[1] is not None:
        inner = inner + _over_gaps(xp, adjoint(xp, vectors) @ g[1], values)
    return _from_lower(xp, vectors @ inner @ adjoint(xp, vectors))


def _eig_gradient(xp: Any, g: Any, y: Any, x: Any) -> Any:
    values, vectors = y
    inner = 0 if g[0] is None else g[0][..., None] * _eye(xp, x)
    if g[1] is not None:
        # The vectors have length 1, so take out what would change that.
        tangent = g[1] - vectors * xp.real(xp.vecdot(vectors, g[1], axis=-2))[..., None, :]
        inner = inner + _over_gaps(xp, adjoint(xp, vectors) @ tangent, xp.conj(values))
    return _solve_adjoint(xp, vectors, inner @ adjoint(xp, vectors))


def _svd_gradient(xp: Any, g: Any, y: Any, x: Any, full_matrices: bool) -> Any:
    (u, s, vh), k = y, min(lengths(x, -2, -1))
    for factor, length in ((g[0], u.shape[-1]), (g[2], vh.shape[-2])):
        if factor is not None and length > k:
            raise UnimplementedError("its extra vectors have none: use full_matrices=False")
    u, vh = u[..., :k], vh[..., :k, :]
    total = 0 if g[1] is None else (u * g[1][..., None, :]) @ vh
    if g[0] is not None:
        total = total + _through_vectors(xp, g[0], u, s) @ vh
    if g[2] is not None:
        total = total + u @ adjoint(xp, _through_vectors(xp, adjoint(xp, g[2]), adjoint(xp, vh), s))
    return total


def _through_vectors(xp: Any, g: Any, u: Any, s: Any) -> Any:
    """One side's share of an SVD's gradient, before the other side's vectors multiply it."""
    inside, columns = adjoint(xp, u) @ g, s[..., None, :]
    turn = inside - adjoint(xp, inside)
    share = u @ (_over_gaps(xp, turn, s * s) * columns)
    if u.dtype.kind == "c":
        share = share + u * xp.linalg.diagonal(turn)[..., None, :] / (4 * columns)
    return share if u.shape[-2] == u.shape[-1] else share + (g - u @ inside) / columns


def _qr_gradient(xp: Any, g: Any, y: Any, x: Any, mode: str) -> Any:
    (q, r), (m, n) = y, lengths(x, -2, -1)
    if mode == "complete" and m > n:
        raise UnimplementedError("its extra vectors have none: use mode='reduced'")
    of_q, of_r = (xp.zeros_like(z) if each is None else each for each, z in zip(g, y, strict=True))
    # Columns past the square part are only multiplied by Q's adjoint.
    of_q = of_q + x[..., m:] @ adjoint(xp, of_r[..., m:])
    half = _lower_half(xp, r[..., :m] @ adjoint(xp, of_r[..., :m]) - adjoint(xp, of_q) @ q)
    square = xp.linalg.solve(r[..., :m], adjoint(xp, of_q + q @ (half + adjoint(xp, half))))
    return xp.concat([adjoint(xp, square), q @ of_r[..., m:]], axis=-1)


def _pinv_gradient(xp: Any, g: Any, y: Any, x: Any, rtol: Any) -> Any:
    rows, columns = (math.inf if length is None else length for length in x.shape[-2:])
    if rows < columns:
        return _pinv_gradient(xp, g.mT, y.mT, x.mT, rtol).mT
    # In this order, no product has the long side twice.
    gh, yh = adjoint(xp, g), adjoint(xp, y)
    left, right = gh @ (y @ yh), yh @ (y @ gh)
    return left - x @ (y @ left) + right - right @ (y @ x) - yh @ (g @ yh)


inv = _lapack("inv", np.linalg.inv, _same, lambda xp, g, y, x: -adjoint(xp, y) @ g @ adjoint(xp, y))
solve = _lapack(
    "solve",
    lambda a, b: np.linalg.solve(a, b.astype(np.result_type(a, b), copy=False)),
    _solve_rule,
    joint_gradient=_solve_gradients,
)
det = _lapack("det", np.linalg.det, lambda dtype, stack, m, n: Spec(dtype, stack), _det_gradient)
slogdet = _lapack(
    "slogdet",
    np.linalg.slogdet,
    lambda dtype, stack, m, n: [Spec(dtype, stack), Spec(real_part(dtype), stack)],
    _slogdet_gradient,
    many_outputs=True,
)
cholesky = _lapack("cholesky", np.linalg.cholesky, _same, _cholesky_gradient)
eigh = _lapack("eigh", np.linalg.eigh, _eigh_rule, _eigh_gradient, many_outputs=True)
eigvalsh = _lapack(
    "eigvalsh",
    np.linalg.eigvalsh,
    lambda dtype, stack, m, n: Spec(real_part(dtype), (*stack, n)),
    lambda xp, g, y, x: _eigh_gradient(xp, [g, None], xp.linalg.eigh(x), x),
)
eig = _lapack("eig", _eig, _eig_rule, _eig_gradient, many_outputs=True)
svd = _lapack("svd", np.linalg.svd, _svd_rule, _svd_gradient, many_outputs=True, square=False)
svdvals = _lapack(
    "svdvals",
    np.linalg.svdvals,
    lambda dtype, stack, m, n: Spec(real_part(dtype), (*stack, _shorter(m, n))),
    lambda xp, g, y, x: _svd_gradient(
        xp, [None, g, None], xp.linalg.svd(x, full_matrices=False), x, False
    ),
    square=False,
)
qr = _lapack("qr", np.linalg.qr, _qr_rule, _qr_gradient, many_outputs=True, square=False)
pinv = _lapack(
    "pinv",
    lambda x, rtol: np.linalg.pinv(x, rtol=rtol.real).astype(x.dtype, copy=False),
    lambda dtype, stack, m, n, rtol: Spec(dtype, (*stack, n, m)),
    _pinv_gradient,
    square=False,
)
