"""Fourier transforms, whose plans CuPy caches for each thread, each with its own work area."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import fft

# A work area may be several times the size of the input, and no tensor's count includes it.
MAX_CACHED_BYTES = 256 << 20


def planned(transform: Callable[..., GpuArray]) -> Callable[..., GpuArray]:
    """Return a kernel that has its plan to itself, and leaves no large work areas behind."""

    def kernel(x: GpuArray, **attributes: Any) -> GpuArray:
        cupy = cuda.cupy()
        plans = cupy.fft.config.get_plan_cache()
        if plans.get_curr_memsize() and not cuda.on_own_thread():
            x.device.synchronize()  # The program may be using the same plan on its own stream.
        try:
            return transform(x, **attributes)
        finally:
            if plans.get_curr_memsize() > MAX_CACHED_BYTES:
                cupy.cuda.get_current_stream().synchronize()
                plans.clear()

    return kernel


def irfft(x: GpuArray, *, n: int | None, axis: int, norm: str) -> GpuArray:
    """NumPy ignores the imaginary parts of the first and middle frequencies, and cuFFT may not."""
    n = n or 2 * (x.shape[axis] - 1)
    if x.dtype.kind == "c":
        x = x.copy()
        np.moveaxis(x, axis, 0).imag[:: n if n % 2 else n // 2] = 0
    return fft.irfft.kernel(x, n=n, axis=axis, norm=norm)
