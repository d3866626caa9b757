"""Inflicts random faults on five real ranks, and checks every result that they get."""

import argparse
import collections
import random
import statistics
import sys

from benchmarks import tables
from tests.chaos.faults import FAULTS, LAYOUTS, NEED_HOSTS, inflict
from tests.chaos.fleet import LIVENESS, Violation, fleet_of
from tests.harness.planted import BUGS


def campaign(options):
    """Return each fault's figures, and the number of steps whose results were checked."""
    rng, figures, steps = random.Random(options.seed), collections.defaultdict(list), 0
    for number, layout in enumerate(options.layouts):
        choices = [fault for fault in FAULTS if layout != "shm" or fault not in NEED_HOSTS]
        count = len(range(number, options.faults, len(options.layouts)))
        with fleet_of(*LAYOUTS[layout], options.plant) as fleet:
            for fault in rng.choices(choices, [FAULTS[each][0] for each in choices], k=count):
                print(f"{layout}: {name(fault)}", end="", file=sys.stderr, flush=True)
                figures[fault].append(measured := inflict(fleet, fault, rng))
                print(
                    "", *(f"{key} {value:.3f}" for key, value in measured.items()), file=sys.stderr
                )
            steps += fleet.steps
    return figures, steps


def name(fault):
    return fault.__name__.replace("_", " ").replace("gil", "GIL")


def spread(runs, key):
    values = [run[key] for run in runs if key in run]
    return f"{statistics.median(values):.2f} / {max(values):.2f}" if values else ""


def summarise(figures, steps):
    done = [(fault, figures[fault]) for fault in FAULTS if fault in figures]
    tables.show(
        f"Seconds, median / worst, with a liveness timeout of {LIVENESS} s",
        ["fault", "times", "error on every survivor", "reducing again"],
        (
            [name(f), str(len(runs)), spread(runs, "error"), spread(runs, "again")]
            for f, runs in done
        ),
    )
    total = sum(len(runs) for _, runs in done)
    print(f"\n{total} faults and {2 * steps:,} checked results: no hang, wrong result or split\n")
    for fault, runs in done:
        for key, target in FAULTS[fault][1].items():
            if values := [run[key] for run in runs if key in run]:
                claim = f"{name(fault)}, {key} within {target}"
                tables.verdict(claim, f"{max(values):.3f} at worst", max(values) <= target)


parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
parser.add_argument("--plant", choices=BUGS, help="a bug that the test should find")
try:
    summarise(*campaign(parser.parse_args()))
except Violation as violation:
    sys.exit(f"\nFAILED: {violation}")
