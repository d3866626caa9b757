"""The counterparts of NumPy's products, and of `numpy.linalg` and `numpy.fft`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.array import fft, products, statistics
from ringleader.client.array import linalg as xp
from ringleader.client.array.einsum import einsum
from ringleader.client.array.library_errors import raising_at_once
from ringleader.client.array.manipulation import expand_dims, moveaxis, reshape
from ringleader.client.array.numpy_api.manipulation import diagonal
from ringleader.client.array.promotion import astype
from ringleader.client.tensors.tensor import Tensor, tensor_of
from ringleader.core.arguments import integers
from ringleader.core.dtypes import is_inexact

_Counterpart = Callable[..., Any]


def _dot(a: Any, b: Any, /) -> Tensor:
    a, b = tensor_of(a), tensor_of(b)
    if not (a.ndim and b.ndim):
        return products.tensordot(a, b, axes=0)
    return products.matmul(a, b) if b.ndim <= 2 else products.tensordot(a, b, axes=(-1, -2))


def _inner(a: Any, b: Any, /) -> Tensor:
    a, b = tensor_of(a), tensor_of(b)
    return products.tensordot(a, b, axes=(-1, -1) if a.ndim and b.ndim else 0)


def _cross(a: Any, b: Any, /) -> Any:
    return products.cross(a, b) if np.shape(a)[-1:] == np.shape(b)[-1:] == (3,) else NotImplemented


def _trace(
    x: Any, /, *, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Tensor:
    elements = diagonal(x, offset=offset, axis1=axis1, axis2=axis2)
    return statistics.sum(elements, axis=-1, dtype=dtype)


def _floating(x: Any) -> Tensor:
    x = tensor_of(x)
    return x if is_inexact(x.dtype) else astype(x, np.float64)


def _of_floats(function: _Counterpart, matrices: int = 1) -> _Counterpart:
    """NumPy converts integers to doubles, where the standard refuses them."""

    @functools.wraps(function)
    def converting(*args: Any, **options: Any) -> Any:
        return function(*map(_floating, args[:matrices]), *args[matrices:], **options)

    return converting


def _lapack(function: _Counterpart, matrices: int = 1) -> _Counterpart:
    return raising_at_once(_of_floats(function, matrices))


def _norm(x: Tensor, /, *, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else integers(axis, "axis")
    if len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2)):
        return xp.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        return NotImplemented
    norms = xp.matrix_norm(moveaxis(x, axes, (-2, -1)), ord="fro" if ord == "f" else ord)
    return expand_dims(norms, axes) if keepdims else norms


def _svd(x: Tensor, /, *, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return xp.svd(x, full_matrices=full_matrices) if compute_uv else xp.svdvals(x)


def _qr(x: Tensor, /, *, mode: str = "reduced") -> Any:
    if mode == "r":
        return xp.qr(x).R
    return xp.qr(x, mode=mode) if mode in ("reduced", "complete") else NotImplemented


def _pinv(x: Tensor, /, *, rcond: Any = None, rtol: Any = ...) -> Any:
    if rtol is ...:
        return xp.pinv(x, rtol=1e-15 if rcond is None else rcond)
    return xp.pinv(x, rtol=rtol) if rcond is None else NotImplemented


def _matrix_rank(x: Tensor, /, *, rtol: Any = None) -> Any:
    return xp.matrix_rank(x, rtol=rtol) if x.ndim > 1 else NotImplemented


def _matrix_power(x: Any, n: int, /) -> Any:
    return (_lapack(xp.matrix_power) if n < 0 else xp.matrix_power)(x, n)


def _in_two_dimensions(function: _Counterpart) -> _Counterpart:
    return functools.partial(function, axes=(-2, -1))


def _real_signal(function: _Counterpart) -> _Counterpart:
    """From float16, NumPy makes a signal of float16, and `xp` one of float32."""

    @functools.wraps(function)
    def transform(x: Tensor, /, **options: Any) -> Tensor:
        signal: Tensor = function(x, **options)
        return astype(signal, x.dtype) if x.dtype == np.float16 else signal

    return transform


_FFT = "fft ifft rfft ihfft fftn ifftn rfftn irfftn fftshift ifftshift"

FUNCTIONS: dict[Any, _Counterpart] = {
    np.cross: _cross,
    np.dot: _dot,
    np.einsum: einsum,
    np.inner: _inner,
    np.matrix_transpose: products.matrix_transpose,
    np.outer: lambda a, b, /: products.outer(reshape(a, -1), reshape(b, -1)),
    np.tensordot: products.tensordot,
    np.trace: _trace,
    np.vdot: lambda a, b, /: products.vecdot(reshape(a, -1), reshape(b, -1)),
    np.linalg.cholesky: _lapack(xp.cholesky),
    np.linalg.cross: products.cross,
    np.linalg.det: _of_floats(xp.det),
    np.linalg.diagonal: xp.diagonal,
    np.linalg.eigh: _lapack(xp.eigh),
    np.linalg.eigvalsh: _lapack(xp.eigvalsh),
    np.linalg.inv: _lapack(xp.inv),
    np.linalg.lstsq: raising_at_once(xp.lstsq),
    np.linalg.matmul: products.matmul,
    np.linalg.matrix_norm: _of_floats(xp.matrix_norm),
    np.linalg.matrix_power: _matrix_power,
    np.linalg.matrix_rank: _lapack(_matrix_rank),
    np.linalg.matrix_transpose: products.matrix_transpose,
    np.linalg.norm: _of_floats(_norm),
    np.linalg.outer: products.outer,
    np.linalg.pinv: _lapack(_pinv),
    np.linalg.qr: _of_floats(_qr),
    np.linalg.slogdet: _of_floats(xp.slogdet),
    np.linalg.solve: _lapack(xp.solve, 2),
    np.linalg.svd: _lapack(_svd),
    np.linalg.svdvals: _lapack(xp.svdvals),
    np.linalg.tensordot: products.tensordot,
    np.linalg.trace: xp.trace,
    np.linalg.vecdot: products.vecdot,
    np.linalg.vector_norm: xp.vector_norm,
    **{getattr(np.fft, name): getattr(fft, name) for name in _FFT.split()},
    np.fft.irfft: _real_signal(fft.irfft),
    np.fft.hfft: _real_signal(fft.hfft),
    np.fft.fft2: _in_two_dimensions(fft.fftn),
    np.fft.ifft2: _in_two_dimensions(fft.ifftn),
    np.fft.rfft2: _in_two_dimensions(fft.rfftn),
    np.fft.irfft2: _in_two_dimensions(fft.irfftn),
}
