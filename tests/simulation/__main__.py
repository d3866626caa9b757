"""Runs many seeds of the simulation, or replays one and tells its story."""

import argparse
import concurrent.futures
import functools
import multiprocessing
import sys
import time

from benchmarks import tables
from tests.harness.planted import BUGS, planted
from tests.simulation import scale
from tests.simulation.jobs import storm


def attempt(bug, seed, log=None):
    """Return how many groups a seed formed, and the invariant that it broke, if any."""
    with planted(bug):
        try:
            return sum(map(len, storm(seed, log).committed.values())), None
        except AssertionError as violation:
            return 0, str(violation)


def sweep(seeds, bug):
    began = time.monotonic()
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(functools.partial(attempt, bug), seeds, chunksize=20))
    violations = [violation for _, violation in results if violation]
    print(*violations[:10], sep="\n")
    print(
        f"{len(seeds):,} seeds, {sum(groups for groups, _ in results):,} groups, "
        f"{len(violations)} violations, in {time.monotonic() - began:.0f} s"
    )
    return not violations


def show_scale():
    sizes = [4, 16, 64, 256]
    tables.show(
        "Simulated seconds, and messages for each member",
        ["members", "start, s", "messages", "in each heartbeat", "leader killed, s", "messages"],
        ([str(size), *map(tables.figures, scale.measure(size))] for size in sizes),
    )


parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000, help="how many (default 10,000)")
parser.add_argument("--first", type=int, default=0, metavar="SEED")
parser.add_argument("--replay", type=int, metavar="SEED", help="print every event of one seed")
parser.add_argument("--plant", choices=BUGS, help="a bug that the simulation should find")
options = parser.parse_args()
if options.replay is not None:
    sys.exit(attempt(options.plant, options.replay, print)[1])
if not sweep(range(options.first, options.first + options.seeds), options.plant):
    sys.exit("To see one, add --replay SEED.")
show_scale()
