"""More ranks than cores, ranks beside other load, and what a waiting rank costs the others."""

import argparse
import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import launchers, rounds, tables
from benchmarks.comparison import Comparison, Target
from benchmarks.libraries import Library
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Case

CALLS = ["all-reduce", "broadcast", "all-gather"]
SIZES = [192, 192 * KIB, 3 * MIB]
BARRIER = Case("barrier", 0)
KEEPING_UP = {"shm vs Open MPI": Target(0.9, 1.0), "tcp vs Open MPI": Target(0.85, 1.0)}
WAIT_SECONDS = 4


def run(options: argparse.Namespace) -> None:
    """Print times beside Open MPI's, and a waiting rank's share of a core."""
    cases = [BARRIER, *(Case(call, n) for call in CALLS for n in options.sizes or SIZES)]
    _compare(options, 16, cases, 3 * options.seconds)
    print("\nBeside two busy loops:")
    with _busy_loop(), _busy_loop():
        # A block must span many time slices.
        _compare(options, 4, [BARRIER], 15 * options.seconds)
    print(f"\nThe busiest of three ranks that wait {WAIT_SECONDS} s for a fourth\n")
    for transport in ("shm", "tcp"):
        waiting = launchers.launch(transport, 4, _wait)[1:]
        for call in waiting[0]:
            share = max(shares[call] for shares in waiting)
            claim = f"in a {call} over {transport}, under 2% of a core"
            tables.verdict(claim, f"{share:.1%}", share < 0.02)


def _compare(options: argparse.Namespace, ranks: int, cases: list[Case], seconds: float) -> None:
    names = options.libraries or ["shm", "mpi-shm"]
    raw = rounds.measure(names, ranks, cases, options.rounds, seconds)
    comparison = Comparison(ranks, cases, rounds.medians(raw))
    comparison.show_calls()
    comparison.judge(KEEPING_UP)


@contextlib.contextmanager
def _busy_loop() -> Iterator[None]:
    # It ends with its parent, even one that was killed.
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def _wait(library: Library) -> dict[str, float]:
    """Return the share of a core that all of this process's threads used in each call."""
    world, shares = library.names["world"], {}

    def message() -> None:
        if world.rank:
            assert world.recv(0) == world.rank
        else:
            for rank in range(1, world.size):
                world.send(np.array([rank]), rank)

    for name, call in (("barrier", world.barrier), ("recv", message)):
        call()
        began, used = time.monotonic(), time.process_time()
        if world.rank == 0:
            time.sleep(WAIT_SECONDS)
        call()
        shares[name] = (time.process_time() - used) / (time.monotonic() - began)
    return shares
