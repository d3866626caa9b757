"""A local cluster: how fast it starts and replaces its leader, and what an idle worker costs."""

import argparse
import statistics
import time

import psutil

import ringleader as rl
from benchmarks import tables

TRIALS = 10
IDLE_SECONDS = 10


def run(options: argparse.Namespace) -> None:
    """Print the worst of several trials."""
    starts, elections = zip(*(_start_and_kill() for _ in range(TRIALS)), strict=True)
    print(f"\nA cluster of three workers, {TRIALS} times\n")
    for claim, times in (("ready with a leader", starts), ("a new leader after a kill", elections)):
        figure = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
        tables.verdict(f"{claim} in 2 s", figure, max(times) <= 2)
    memory, load = _idle_cost()
    tables.verdict("an idle worker under 80 MiB", f"{memory:.0f} MiB at most", memory < 80)
    tables.verdict("an idle worker under 2% of a core", f"{load:.1%} at most", load < 0.02)


def _start_and_kill() -> tuple[float, float]:
    began = time.perf_counter()
    with rl.LocalCluster(3) as cluster:
        ready = time.perf_counter() - began
        with rl.connect(cluster) as ctx:
            leader = ctx.leader
            began = time.perf_counter()
            cluster.kill(leader)
            assert ctx.leader != leader
            return ready, time.perf_counter() - began


def _idle_cost() -> tuple[float, float]:
    with rl.LocalCluster(3) as cluster:
        workers = [psutil.Process(pid) for pid in cluster.pids]
        before = [sum(worker.cpu_times()[:2]) for worker in workers]
        time.sleep(IDLE_SECONDS)
        used = [sum(w.cpu_times()[:2]) - b for w, b in zip(workers, before, strict=True)]
        return max(w.memory_info().rss for w in workers) / 2**20, max(used) / IDLE_SECONDS
