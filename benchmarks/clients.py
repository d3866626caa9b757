"""Many client processes on one pool at once: their results, and the workers' memory afterwards."""

import argparse
import concurrent.futures
import multiprocessing
import time
from typing import Any

import psutil

import ringleader as rl
import ringleader.array as xp
from benchmarks import tables
from benchmarks.tables import MIB

CLIENTS, STEPS, WAVES = 32, 20, 3
_SETTLING_SECONDS = 2


def run(options: argparse.Namespace) -> None:
    """Print each wave's time, and the memory that it leaves in use."""
    spawn = multiprocessing.get_context("spawn")
    with (
        rl.LocalCluster(3) as cluster,
        spawn.Manager() as manager,
        concurrent.futures.ProcessPoolExecutor(CLIENTS, spawn) as pool,
    ):
        workers, together = [psutil.Process(pid) for pid in cluster.pids], manager.Barrier(CLIENTS)

        def resident() -> float:
            time.sleep(_SETTLING_SECONDS)
            return max(worker.memory_info().rss for worker in workers) / MIB

        print(f"\n{CLIENTS} clients, each making {STEPS} all-reduces of 1 MiB on three workers\n")
        print(f"before: {resident():.0f} MiB in the largest worker")
        arguments = cluster.spec.as_dict(), cluster.token, together
        for wave in range(WAVES):
            clients = [pool.submit(_client, mark, *arguments) for mark in range(CLIENTS)]
            wrong, seconds = zip(*(client.result() for client in clients), strict=True)
            figure = f"{sum(wrong)} wrong, {max(seconds):.1f} s, then {resident():.0f} MiB"
            tables.verdict(f"wave {wave + 1} has right results", figure, not any(wrong))


def _client(mark: int, spec: Any, token: str, together: Any) -> tuple[int, float]:
    with rl.connect(spec, token=token) as ctx:
        together.wait()
        began, wrong = time.perf_counter(), 0
        for step in range(STEPS):
            value = 1000 * mark + step
            parts = [xp.full(MIB // 8, value, dtype=xp.int64, device=task) for task in ctx.tasks]
            wrong += sum((total.numpy() != 3 * value).any() for total in ctx.all_reduce(parts))
        seconds = time.perf_counter() - began
        together.wait()
        return wrong, seconds
