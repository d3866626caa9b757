"""Steps, bytes and connections for each rank, from the real algorithms run in memory."""

import argparse
import functools

import numpy as np

from benchmarks import tables
from benchmarks.in_memory import simulate
from benchmarks.tables import KIB, MIB

SIZES = [4, 8, 32, 100, 1024]


def run(options: argparse.Namespace) -> None:
    """Print the most that any rank does."""
    calls = {
        "all-reduce 4 B": functools.partial(_all_reduce, 4, 1),
        "all-reduce 1 MiB": functools.partial(_all_reduce, MIB, 1),
        "the same, 4 ranks a host": functools.partial(_all_reduce, MIB, 4),
        "broadcast 1 MiB": _broadcast,
        "all-gather 1 MiB": _all_gather,
        "all-to-all, 4 B blocks": _all_to_all,
    }
    tables.show(
        "The busiest rank's steps / KiB sent to other hosts / connections",
        ["ranks", *calls],
        ([f"{size:,}", *(call(size) for call in calls.values())] for size in SIZES),
    )


def _all_reduce(nbytes: int, per_host: int, size: int) -> str:
    x = np.ones(nbytes // 4, np.float32)
    return _count(size, per_host, lambda m: (m.call("all_reduce", x, "sum") == size).all())


def _broadcast(size: int) -> str:
    x = np.ones(MIB, np.uint8)
    return _count(size, 1, lambda m: m.call("broadcast", None if m.rank else x, root=0).all())


def _all_gather(size: int) -> str:
    x = np.ones(MIB // size, np.uint8)
    return _count(size, 1, lambda m: m.call("all_gather", x).sum() == x.size * size)


def _all_to_all(size: int) -> str:
    x = np.arange(size, dtype=np.int32)
    return _count(size, 1, lambda m: (m.call("all_to_all", x) == m.rank).all())


def _count(size: int, per_host: int, is_right: object) -> str:
    hosts = [rank // per_host for rank in range(size)]
    results, traffic = simulate(hosts, is_right, timeout=600)
    assert all(results)
    sent = (
        sum(count for to, count in each.sent.items() if hosts[to] != host)
        for each, host in zip(traffic, hosts, strict=True)
    )
    steps, links = max(t.steps for t in traffic), max(len(t.partners) for t in traffic)
    return f"{steps} / {tables.figures(max(sent) / KIB)} / {links}"
