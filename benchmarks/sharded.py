"""Sharded arrays against Dask's distributed arrays, with two one-thread workers each.

All run the same functions. The floor is NumPy's time for one worker's rows.
"""

import argparse
import contextlib
import functools
import operator
import os
import statistics
import sys
import time
import unittest.mock
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array
import distributed
import numpy as np
import threadpoolctl

import ringleader as rl
import ringleader.array
from benchmarks import tables

WORKERS, COLUMNS, CLUSTERS = 2, 32, 8
SMALL, LARGE = 5_000_000, 500_000_000
# Dask gets whichever of these numbers of chunks for each worker is fastest, and likewise its idiom.
CHUNKS = (1, 4, 16)
_CHECKED_ROWS = 1000


class Library(NamedTuple):
    """A namespace, and how to compute an array: leaving it on the workers, or bringing it here."""

    xp: Any
    keep: Callable[[Any], Any]
    fetch: Callable[[Any], np.ndarray]
    svdvals: Callable[[Any], Any]
    matmul: Callable[[Any, Any], Any] = operator.matmul
    # Whether k-means fetches its centres in each iteration, which keeps Dask's graphs small.
    stepwise: bool = False


def standardise(library: Library, x: Any) -> Any:
    """Give each column a mean of 0 and a deviation of 1. The result stays on the workers."""
    return library.keep((x - library.xp.mean(x, axis=0)) / library.xp.std(x, axis=0))


def gram(library: Library, x: Any) -> Any:
    """Multiply each column by each."""
    return library.fetch(library.matmul(x.T, x))


def singular_values(library: Library, x: Any) -> Any:
    """Decompose a tall matrix."""
    return library.fetch(library.svdvals(x))


def k_means(library: Library, x: Any) -> Any:
    """Make five of Lloyd's iterations, starting from the first rows."""
    xp, matmul, centres = library.xp, library.matmul, x[:CLUSTERS]
    for _ in range(5):
        centres = library.fetch(centres) if library.stepwise else centres
        norms = (centres * centres) @ np.ones(COLUMNS)
        nearest = xp.argmin(norms - matmul(x, 2 * centres.T), axis=1)
        members = (nearest[:, None] == np.arange(CLUSTERS)) * 1.0
        centres = matmul(members.T, x) / xp.sum(members, axis=0)[:, None]
    return library.fetch(centres)


WORKLOADS = {
    "standardising": standardise,
    "a Gram matrix": gram,
    "singular values": singular_values,
    "k-means": k_means,
}
NUMPY = Library(np, np.asarray, np.asarray, lambda x: np.linalg.svdvals(np.linalg.qr(x, "r")))


def run(options: argparse.Namespace) -> None:
    """Print times and ratios."""
    with (
        unittest.mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),
        threadpoolctl.threadpool_limits(1),
        rl.LocalCluster(WORKERS) as cluster,
        rl.connect(cluster) as ctx,
        _dask_client(),
    ):
        sizes = options.sizes or [SMALL, LARGE]
        times = {size: _measure(ctx, size, options.rounds) for size in sizes}
    tables.show(
        f"Sharded arrays on {WORKERS} workers: milliseconds",
        ["", "MB", "ours", "Dask", "floor", "times faster than Dask", "times the floor"],
        (
            [name, f"{size / 1e6:g}", *map(tables.figures, [*1e3 * t, t[1] / t[0], t[0] / t[2]])]
            for size, rows in times.items()
            for name, t in zip(WORKLOADS, rows, strict=True)
        ),
    )
    print()
    for size, target in ((SMALL, 5), (LARGE, 1.5)):
        if size in times:
            ratio = tables.geometric_mean(times[size][:, 1] / times[size][:, 0])
            tables.verdict(f"{size // 10**6} MB, {target}x Dask", f"{ratio:.2f}x", ratio >= target)
    if LARGE in times:
        ratio = tables.geometric_mean(times[LARGE][:, 0] / times[LARGE][:, 2])
        tables.verdict("500 MB, within 1.25x of the floor", f"{ratio:.2f}x", ratio <= 1.25)


@contextlib.contextmanager
def _dask_client() -> Iterator[None]:
    # Dask is faster without its profiler, and without having malloc return memory at once.
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    }
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
    ):
        yield


def _persisted(x: Any) -> Any:
    distributed.wait(x := x.persist())
    return x


def _measure(ctx: rl.Context, size: int, rounds: int) -> np.ndarray:
    """Return a row of seconds for each workload: ours, Dask's and the floor."""

    def awaited(x: rl.Tensor) -> rl.Tensor:
        ctx.wait()
        return x

    ours = Library(ringleader.array, awaited, rl.Tensor.numpy, ringleader.array.linalg.svdvals)
    plain = Library(dask.array, _persisted, np.asarray, lambda x: dask.array.linalg.svd(x)[1])
    idioms = [
        plain._replace(matmul=matmul, stepwise=stepwise)
        for matmul in (operator.matmul, dask.array.dot)
        for stepwise in (False, True)
    ]
    whole = np.random.default_rng(0).random((size // (8 * COLUMNS), COLUMNS))
    sharded, shard = rl.ShardedDevice(ctx.tasks).reshard(whole, 0), whole[: len(whole) // WORKERS]
    chunkings = [_scattered(whole, n * WORKERS) for n in CHUNKS]
    # A small case is over in milliseconds, so a round repeats it.
    repeats, rows = 5 if size <= SMALL else 1, []
    for name, workload in WORKLOADS.items():
        expected = workload(NUMPY, whole)[:_CHECKED_ROWS].copy()
        timed = functools.partial(_seconds, workload, repeats)
        chunked = chunkings[np.argmin([timed(plain, x, expected) for x in chunkings])]
        theirs = idioms[np.argmin([timed(idiom, chunked, expected) for idiom in idioms])]
        choice = (
            f"{chunked.npartitions} chunks, {theirs.matmul.__name__}, stepwise={theirs.stepwise}"
        )
        print(f"{name} at {size:,} B: Dask gets {choice}", file=sys.stderr)
        turns = [(ours, sharded, expected), (theirs, chunked, expected), (NUMPY, shard, None)]
        timed(*turns[0])  # Our warm-up, since Dask has had its own.
        times = [[timed(*turn) for turn in turns] for _ in range(rounds)]
        rows.append(np.median(times, axis=0))
    return np.array(rows)


def _scattered(whole: np.ndarray, chunks: int) -> Any:
    """Put equally many chunks on each worker, so that no timed graph has to carry data."""
    client, pieces = distributed.get_client(), np.array_split(whole, chunks)
    workers = sorted(client.nthreads())
    futures = [
        client.scatter(piece, workers=[workers[i * WORKERS // chunks]], hash=False, direct=True)
        for i, piece in enumerate(pieces)
    ]
    blocks = [
        dask.array.from_delayed(future, piece.shape, piece.dtype)
        for future, piece in zip(futures, pieces, strict=True)
    ]
    return _persisted(dask.array.concatenate(blocks))


def _seconds(
    workload: Callable[[Library, Any], Any],
    repeats: int,
    library: Library,
    x: Any,
    expected: np.ndarray | None,
) -> float:
    times = []
    for _ in range(repeats):
        # Dask would reuse a result that it still held. This is another array to it.
        fresh = library.keep(x + time.time_ns() * 1e-40)
        began = time.perf_counter()
        result = workload(library, fresh)
        times.append(time.perf_counter() - began)
        if expected is not None:
            found = (
                result if isinstance(result, np.ndarray) else library.fetch(result[:_CHECKED_ROWS])
            )
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
        del fresh, result
        # Otherwise the next library's turn would begin while this one frees its arrays.
        library.fetch(x[:1])
    return statistics.median(times)
