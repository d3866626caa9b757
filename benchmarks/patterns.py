"""The ranks' data: a short period over and over, so that large arrays are cheap to check."""

import functools

import numpy as np

# A prime, so that a segment in the wrong place shows; and it stays in the cache.
PERIOD = 32_749


@functools.cache
def of(rank: int) -> np.ndarray:
    """Return a rank's period: small whole numbers, whose sums are exact in any order and dtype."""
    return np.random.default_rng(rank).integers(1, 14, PERIOD).astype(np.float32)


def total(size: int) -> np.ndarray:
    """Return the period of the sum over a group."""
    return np.sum([of(rank) for rank in range(size)], axis=0)


def fill(x: np.ndarray, period: np.ndarray) -> None:
    """Repeat `period` through `x`."""
    whole = len(x) - len(x) % PERIOD
    x[:whole].reshape(-1, PERIOD)[:] = period
    x[whole:] = period[: len(x) - whole]


def holds(x: np.ndarray, period: np.ndarray, offset: int = 0) -> bool:
    """Return whether `x` repeats `period` bit for bit, starting `offset` elements into it."""
    expected = np.roll(period, -offset).astype(x.dtype).tobytes()
    return all(expected.startswith(x[i : i + PERIOD].view("B")) for i in range(0, len(x), PERIOD))
