"""Runs many seeds of the simulations, or replays one and tells its story."""

import argparse
import concurrent.futures
import functools
import multiprocessing
import sys
import time

from benchmarks import tables
from tests.harness.planted import BUGS, planted
from tests.simulation import meshes, scale
from tests.simulation.jobs import storm


def membership(bug, seed, log):
    with planted(bug):
        return sum(map(len, storm(seed, log).committed.values()))


def mesh(bug, seed, log):
    with meshes.planted(bug):
        return sum(bool(rank.state.failure) for rank in meshes.storm(seed, log).ranks)


# Each simulation, with the bugs that can be planted in it and what it counts.
SIMULATIONS = {
    "membership": (membership, BUGS, "groups"),
    "mesh": (mesh, meshes.BUGS, "root causes"),
}


def attempt(name, bug, seed, log=None):
    """Return a seed's count, and the invariant that it broke, if any."""
    try:
        return SIMULATIONS[name][0](bug, seed, log), None
    except AssertionError as violation:
        return 0, str(violation)


def sweep(name, bug, seeds):
    began = time.monotonic()
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(functools.partial(attempt, name, bug), seeds, chunksize=20))
    violations = [violation for _, violation in results if violation]
    print(*violations[:10], sep="\n")
    print(
        f"{name}: {len(seeds):,} seeds, {sum(n for n, _ in results):,} {SIMULATIONS[name][2]}, "
        f"{len(violations)} violations, in {time.monotonic() - began:.0f} s"
    )
    return not violations


def show_scale():
    sizes = [4, 16, 64, 256, 1024]
    tables.show(
        "Simulated seconds, the leader's share of a core, and messages for each member",
        ["members", *(field.replace("_", " ") for field in scale.Cost._fields)],
        ([f"{size:,}", *map(tables.figures, scale.measure(size))] for size in sizes),
    )


parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000, help="how many (default 10,000)")
parser.add_argument("--first", type=int, default=0, metavar="SEED")
parser.add_argument("--replay", type=int, metavar="SEED", help="print every event of one seed")
parser.add_argument("--plant", choices=[*BUGS, *meshes.BUGS], help="a bug that should be found")
parser.add_argument("--only", choices=SIMULATIONS, help="one simulation (default both)")
options = parser.parse_args()
for name, (_, bugs, _) in SIMULATIONS.items():
    if options.only not in (None, name) or options.plant not in (None, *bugs):
        continue
    if options.replay is not None:
        if violation := attempt(name, options.plant, options.replay, print)[1]:
            sys.exit(violation)
    elif not sweep(name, options.plant, range(options.first, options.first + options.seeds)):
        sys.exit(f"To see one, add --only {name} --replay SEED.")
    elif name == "membership":
        show_scale()
