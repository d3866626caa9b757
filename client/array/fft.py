"""Fourier transforms. `n` and `s` cut or pad the signal; `norm` says which direction is scaled."""

from typing import Any

from ringleader.client.array.arguments import axes as read_axes
from ringleader.client.array.arguments import dtype_or
from ringleader.client.array.creation import arange
from ringleader.client.array.elementwise import conj, where
from ringleader.client.array.manipulation import roll
from ringleader.client.array.promotion import astype
from ringleader.client.dispatch.scopes import scope
from ringleader.client.tensors.tensor import Tensor, apply, known_shape, tensor_of
from ringleader.core.arguments import integer, integers
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef
from ringleader.core.ops import fft as ops
from ringleader.core.ops.rules import axes_of, axis_of, with_imaginary_part


def _transform(op: OpDef, x: Any, n: int | None, axis: int, norm: str | None) -> Tensor:
    n = None if n is None else integer(n, "n")
    return apply(op, x, n=n, axis=integer(axis, "axis"), norm=str(norm or "backward"))


def _opposite(norm: str | None) -> str | None:
    return ops.OPPOSITE_NORM.get(norm or "backward", norm)


def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the discrete Fourier transform along an axis."""
    return _transform(ops.fft, x, n, axis, norm)


def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Invert `fft`."""
    return _transform(ops.ifft, x, n, axis, norm)


def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the `fft` of real numbers, without the negative frequencies."""
    return _transform(ops.rfft, x, n, axis, norm)


def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Invert `rfft`. `n` is the result's length."""
    return _transform(ops.irfft, x, n, axis, norm)


def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Return the real `fft` of a Hermitian signal, given its first half."""
    return _transform(ops.irfft, conj(x), n, axis, _opposite(norm))


def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """Invert `hfft`."""
    return conj(_transform(ops.rfft, x, n, axis, _opposite(norm)))


def _passes(x: Tensor, s: Any, axes: Any) -> list[tuple[int | None, int]]:
    """Return the length and the axis of each one-dimensional transform."""
    lengths = None if s is None else integers(s, "s")
    if axes is None:
        axes = range(-len(lengths), 0) if lengths is not None else range(x.ndim)
    along = [axis_of(x.ndim, axis) for axis in integers(axes, "axes")]
    if lengths is None:
        return [(None, axis) for axis in along]
    if len(lengths) != len(along):
        raise InvalidArgumentError(f"lengths {lengths} do not match axes {along}")
    return [(x.shape[i] if n == -1 else n, i) for n, i in zip(lengths, along, strict=True)]


def _each(op: OpDef, x: Tensor, passes: list[tuple[int | None, int]], norm: str) -> Tensor:
    for n, axis in reversed(passes):
        x = _transform(op, x, n, axis, norm)
    return astype(x, with_imaginary_part(x.dtype), copy=False)


def _real_passes(x: Tensor, s: Any, axes: Any) -> list[tuple[int | None, int]]:
    if not (passes := _passes(x, s, axes)):
        raise InvalidArgumentError("a real transform needs at least one axis")
    return passes


def fftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
    """Return the `fft` along several axes, or along all."""
    return _each(ops.fft, x := tensor_of(x), _passes(x, s, axes), norm)


def ifftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
    """Invert `fftn`."""
    return _each(ops.ifft, x := tensor_of(x), _passes(x, s, axes), norm)


def rfftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
    """Return the `fftn` of real numbers, without the last axis's negative frequencies."""
    *others, last = _real_passes(x := tensor_of(x), s, axes)
    return _each(ops.fft, _transform(ops.rfft, x, *last, norm), others, norm)


def irfftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
    """Invert `rfftn`."""
    *others, last = _real_passes(x := tensor_of(x), s, axes)
    return _transform(ops.irfft, _each(ops.ifft, x, others, norm), *last, norm)


def _frequencies(counts: Tensor, n: int, d: float, dtype: Any) -> Tensor:
    if n < 1 or not d:
        raise InvalidArgumentError(f"{n} samples, {d} apart, have no frequencies")
    return astype(counts * (1 / (n * d)), dtype_or(dtype), device=counts.device)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """Return the frequencies of `fft`, for `n` samples that are `d` apart."""
    counts = arange(n := integer(n, "n"), device=device)
    with scope.changed(device=counts._value.device):
        return _frequencies(where(2 * counts < n, counts, counts - n), n, d, dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """Return the frequencies of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(arange(integer(n, "n") // 2 + 1, device=device), n, d, dtype)


def _shift(x: Tensor, axes: Any, sign: int) -> Tensor:
    along = axes_of(x.ndim, read_axes(axes))
    return roll(x, [sign * (known_shape(x)[axis] // 2) for axis in along], axis=along)


def fftshift(x: Any, /, *, axes: Any = None) -> Tensor:
    """Move the zero frequency to the middle."""
    return _shift(tensor_of(x), axes, 1)


def ifftshift(x: Any, /, *, axes: Any = None) -> Tensor:
    """Invert `fftshift`."""
    return _shift(tensor_of(x), axes, -1)
