"""An in-place all-reduce of 1 GiB: the memory that it adds, and how its time grows."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time

import numpy as np
import psutil

import ringleader as rl
from benchmarks import libraries, tables
from benchmarks.tables import MIB

SMALL, LARGE = 128 * MIB, 1024 * MIB


def run(options: argparse.Namespace) -> None:
    """Print the worst rank's extra memory, and the time for each byte against 128 MiB's."""
    print("\nAll-reduce of 1 GiB in place\n")
    for ranks in options.ranks:
        for transport in ("shm", "tcp"):
            command = libraries.command(transport, ranks, ["-m", __name__, transport])
            extra, growth = json.loads(subprocess.check_output(command).partition(b" ")[2])
            where = f"{ranks} ranks over {transport}"
            tables.verdict(
                f"{where}, under 64 MiB extra", f"{extra / MIB:.1f} MiB", extra < 64 * MIB
            )
            figure = f"each byte takes {growth:.2f}x as long"
            tables.verdict(f"{where}, within 1.25x of linear from 128 MiB", figure, growth <= 1.25)


def _take_part(transport: str) -> None:
    with rl.init(transport=transport) as world:
        x = np.ones(LARGE // 4, np.float32)
        before, times = psutil.Process().memory_info().rss, {SMALL: [], LARGE: []}
        for _ in range(5):
            for nbytes, seconds in times.items():
                part = x[: nbytes // 4]
                part.fill(world.rank)
                world.barrier()
                began = time.perf_counter()
                world.all_reduce(part, out=part)
                seconds.append((time.perf_counter() - began) / nbytes)
                world.barrier()
                assert part.min() == part.max() == sum(range(world.size))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        extra = int(world.all_reduce(peak - before, "max"))
        if world.rank == 0:
            print([extra, statistics.median(times[LARGE]) / statistics.median(times[SMALL])])


if __name__ == "__main__":
    _take_part(sys.argv[1])
