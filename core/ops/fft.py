"""Fourier transforms along one axis. `xp.fft` builds the n-dimensional ones from these."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import rules
from ringleader.core.ops.calculus import lengths
from ringleader.core.ops.table import Gradient, OpDef, Spec, define

# The scaling that makes the inverse of a transform its adjoint.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, function: Callable[..., Array], gradient: Gradient) -> OpDef:
    def kernel(x: Array, **options: Any) -> Array:
        return function(x.astype(accumulator(x.dtype), copy=False), **options)

    def rule(x: Spec, *, n: int | None, axis: int, norm: str) -> Spec:
        if norm not in OPPOSITE_NORM:
            raise InvalidArgumentError(
                f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}"
            )
        if name == "rfft" and x.dtype.kind == "c":
            raise InvalidTypeError(f"needs real numbers, not {x.dtype}")
        length = x.shape[rules.axis_of(x.ndim, axis)]
        if n is None and length is not None:
            n = 2 * (length - 1) if name == "irfft" else length
        # NumPy would answer an empty spectrum with uninitialised memory.
        if name == "irfft" and length == 0:
            raise InvalidArgumentError("cannot invert a spectrum with no frequencies")
        if n is not None and n < 1:
            raise InvalidArgumentError(f"cannot transform {n} points")
        length = n // 2 + 1 if n and name == "rfft" else n
        dtype = rules.probe(kernel, x, n=2, axis=axis, norm=norm)
        return rules.new_tensor(dtype, rules.replaced(x.shape, axis, length))

    def along_rows(xp: Any, g: Any, y: Any, x: Any, n: int | None, axis: int, norm: str) -> Any:
        (length,) = lengths(x, axis)
        rows = gradient(xp, xp.moveaxis(g, axis, -1), n or length, OPPOSITE_NORM[norm])
        # The transform cut its input, or padded it with zeros.
        if (missing := length - rows.shape[-1]) > 0:
            padding = xp.zeros((*rows.shape[:-1], missing), dtype=rows.dtype)
            rows = xp.concat([rows, padding], axis=-1)
        return xp.moveaxis(rows[..., :length], -1, axis)

    return define(f"fft.{name}", kernel, rule, along_rows, linear=True)


def _irfft_gradient(xp: Any, g: Any, _: int, norm: str) -> Any:
    # Each frequency but the first and the middle one also stands for its mirror image.
    mirrored = 2 * xp.arange(g.shape[-1] // 2 + 1) % g.shape[-1] != 0
    spectrum = xp.fft.rfft(g, norm=norm)
    return xp.where(mirrored, 2 * spectrum, spectrum)


fft = _transform("fft", np.fft.fft, lambda xp, g, n, norm: xp.fft.ifft(g, norm=norm))
ifft = _transform("ifft", np.fft.ifft, lambda xp, g, n, norm: xp.fft.fft(g, norm=norm))
rfft = _transform("rfft", np.fft.rfft, lambda xp, g, n, norm: xp.fft.ifft(g, n=n, norm=norm))
irfft = _transform("irfft", np.fft.irfft, _irfft_gradient)
