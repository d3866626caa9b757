"""Batches: each step's samples, as a function of the step's number alone."""

import functools
import hashlib
import math
from typing import Any, Protocol

import numpy as np

from ringleader.core.arguments import integer, integer_within

Indices = np.ndarray[Any, np.dtype[np.int64]]

# Indices are shuffled about this many at a time, which spreads the cost over small batches.
_BLOCK = 1 << 16
_ROUNDS = 8
_MAX_LENGTH = 2**62 - 1


class Ranked(Protocol):
    """A group, or anything else with a rank and a size."""

    @property
    def rank(self) -> int:
        """This process's place, from 0."""

    @property
    def size(self) -> int:
        """The number of places."""


class Batches:
    """Cuts the indices below `length` into batches, epoch after epoch. It has no state to save.

    An epoch holds every index once, and its last batch may be short. With `shuffle` each epoch has
    its own order, which depends only on `length` and `seed`, and never on the number of ranks.
    """

    def __init__(
        self, length: int, batch_size: int, *, seed: int = 0, shuffle: bool = True
    ) -> None:
        self._length = integer_within(length, "length", 1, _MAX_LENGTH)
        self._batch_size = min(integer_within(batch_size, "batch_size", 1), self._length)
        self._seed = integer(seed, "seed") if shuffle else None
        self._per_block = max(1, _BLOCK // self._batch_size)

    @property
    def per_epoch(self) -> int:
        """The number of steps in an epoch."""
        return -(-self._length // self._batch_size)

    def batch(self, number: int) -> Indices:
        """Return the indices of step `number`, over all the ranks."""
        epoch, batch = divmod(integer_within(number, "number", 0), self.per_epoch)
        block, batch = divmod(batch, self._per_block)
        size = self._batch_size
        start = block * self._per_block * size
        stop = min(start + self._per_block * size, self._length)
        indices = _order(self._length, self._seed, epoch, start, stop)
        return indices[batch * size : (batch + 1) * size].copy()

    def share(self, number: int, world: Ranked) -> Indices:
        """Return this rank's part of a batch, as `numpy.array_split` cuts it. It may be empty."""
        batch, rank = self.batch(number), world.rank
        each, extra = divmod(len(batch), world.size)
        start = rank * each + min(rank, extra)
        return batch[start : start + each + (rank < extra)]

    def __repr__(self) -> str:
        order = "shuffle=False" if self._seed is None else f"seed={self._seed}"
        return f"Batches({self._length}, {self._batch_size}, {order})"


@functools.lru_cache(maxsize=8)
def _order(length: int, seed: int | None, epoch: int, start: int, stop: int) -> Indices:
    """Return part of an epoch's order, without making the rest of it.

    NumPy's `permutation` would need memory for the whole data set, and does not promise the same
    order in its next release, which a restarted rank might have.
    """
    if seed is None:
        return np.arange(start, stop, dtype=np.int64)
    digest = hashlib.shake_128(f"{seed} {epoch}".encode()).digest(8 * _ROUNDS)
    keys, side = np.frombuffer(digest, "<u8"), math.isqrt(length - 1) + 1
    indices = _feistel(np.arange(start, stop, dtype=np.uint64), side, keys)
    # Cycle walking: an index that lands past the end is permuted again, until it is back in range.
    while (outside := np.flatnonzero(indices >= length)).size:
        indices[outside] = _feistel(indices[outside], side, keys)
    return np.asarray(indices, np.int64)


def _feistel(indices: Any, side: int, keys: Any) -> Any:
    """Permute the numbers below `side` squared. Each round can be undone, whatever its hash."""
    left, right = np.divmod(indices, np.uint64(side))
    for key in keys:
        mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x94D049BB133111EB)
        left, right = right, (left + (mixed >> np.uint64(24))) % np.uint64(side)
    return left * np.uint64(side) + right
