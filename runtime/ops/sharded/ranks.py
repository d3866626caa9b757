"""Ranks: how the kernel on one shard talks to those on the others."""

import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from ringleader.collective.engine.reduction import reduction_for
from ringleader.collective.operations import kinds
from ringleader.collective.operations.kinds import Kind
from ringleader.core import cuda
from ringleader.core.dtypes import Array
from ringleader.storage.files import Files, own_files

Counts: TypeAlias = Sequence[int] | None
# Makes a collective, given its kind, an array, a reduction, a root and counts of rows.
Collective: TypeAlias = Callable[[Kind, Array | None, str | None, int, Counts], Array]
Block: TypeAlias = AbstractContextManager[Any]


class Ranks:
    """One rank for each shard. The collectives are `Group`'s, and all ranks must make the same.

    `critical_section(lock)` holds a lock for a block, whose collectives fail only if a rank does:
    neither a timeout nor the loss of the client ends them.
    """

    def __init__(
        self,
        rank: int,
        size: int,
        collective: Collective,
        files: Files,
        critical_section: Callable[[Block], Block] = lambda lock: lock,
    ) -> None:
        self.files, self.critical_section = files, critical_section
        self.rank, self.size, self._collective = rank, size, collective

    def all_reduce(self, x: Array, op: str = "sum") -> Array:
        """Return the reduction of every rank's `x`, on the host."""
        return self._collective(kinds.ALL_REDUCE, np.asarray(cuda.to_host(x)), op, 0, None)

    def all_gather(self, x: Array) -> Array:
        """Return every rank's rows, concatenated."""
        return self._collective(kinds.ALL_GATHER, np.asarray(x), None, 0, None)

    def all_to_all(self, x: Array, counts: Sequence[int]) -> Array:
        """Send each rank its count of rows, and return those that came, in the senders' order."""
        return self._collective(kinds.ALL_TO_ALL, x, None, 0, [*map(int, counts)])

    def broadcast(self, x: Array | None, root: int) -> Array:
        """Return the root's `x`."""
        return self._collective(kinds.BROADCAST, x if self.rank == root else None, None, root, None)

    def lengths(self, own: int) -> list[int]:
        """Return every rank's length. A client may not know them, since they can depend on data."""
        return self.all_gather(np.array([own])).tolist()  # type: ignore[no-any-return]


def run_in_threads(size: int, work: Callable[[Ranks], list[Array]]) -> list[list[Array]]:
    """Run every rank in this process, for shards that are all on the client's own device."""
    barrier, errors = threading.Barrier(size), list[Exception]()
    posted: list[list[Array]] = [[]] * size

    def run(rank: int) -> list[Array]:
        def collective(
            kind: Kind, x: Array | None, op: str | None, root: int, counts: Counts
        ) -> Array:
            own = [] if x is None else [x]
            posted[rank] = np.split(own[0], np.cumsum(counts)[:-1]) if counts else own * size
            barrier.wait()
            received = [sent[rank] for sent in posted if sent]
            barrier.wait()
            if op is None:
                return np.concatenate(received) if len(received) > 1 else received[0].copy()
            total = np.empty_like(received[0])
            reduction_for(op, total.dtype).fold(total, received, size)
            return total

        try:
            return work(Ranks(rank, size, collective, own_files()))
        except Exception as error:
            errors.append(error)
            barrier.abort()
            return []

    with concurrent.futures.ThreadPoolExecutor(size, "ringleader-shard") as pool:
        outputs = list(pool.map(run, range(size)))
    if errors:
        raise errors[0]
    return outputs
