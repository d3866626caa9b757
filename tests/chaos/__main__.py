"""Inflicts random faults on five real ranks, and checks every result that they get.

Ranks that train must end with the state of an undisturbed run. Ranks that only make collectives
must get the right sums and the right errors.
"""

import argparse
import collections
import itertools
import random
import statistics
import sys

from benchmarks import tables
from tests.chaos import training_bugs, training_faults
from tests.chaos.faults import FAULTS, LAYOUTS, NEED_HOSTS, inflict
from tests.chaos.fleet import LIVENESS, Violation, fleet_of
from tests.chaos.job import TRAININGS, Job, jobs_of
from tests.harness import planted

# Short jobs narrow a wrong state down to a few faults, and keep rounding errors small.
FAULTS_PER_JOB = 10


def inflict_some(fleet, label, layout, weights, count, rng, figures):
    choices = [fault for fault in weights if layout != "shm" or fault not in NEED_HOSTS]
    for fault in rng.choices(choices, [weights[each] for each in choices], k=count):
        print(f"{label}, {layout}: {name(fault)}", end="", file=sys.stderr, flush=True)
        figures[fault].append(measured := inflict(fleet, fault, rng))
        print("", *(f"{key} {value:.3f}" for key, value in measured.items()), file=sys.stderr)


def disturb_training(training, count, options, rng):
    figures, differences, steps = collections.defaultdict(list), [], 0
    layouts = itertools.cycle(rng.sample(options.layouts, len(options.layouts)))
    bug = options.plant if options.plant in training_bugs.BUGS else None
    with jobs_of(training) as job_of:
        for done, layout in zip(range(0, count, FAULTS_PER_JOB), layouts, strict=False):
            with job_of(*LAYOUTS[layout], bug) as job:
                some = min(FAULTS_PER_JOB, count - done)
                inflict_some(job, training, layout, training_faults.FAULTS, some, rng, figures)
                differences.append(job.finish())
                steps += job.last_step()
    tables.show(
        f"Training in {training}: seconds, median / worst, with a liveness timeout of "
        f"{Job.liveness} s",
        ["fault", "times", "training again"],
        (
            [name(fault), str(len(runs)), spread(runs, "again")]
            for fault in training_faults.FAULTS
            if (runs := figures[fault])
        ),
    )
    print(
        f"\n{count} faults in {len(differences)} jobs of {steps:,} steps in all: every last state "
        f"is within {max(differences):.1g} of an undisturbed run's\n"
    )


def disturb_collectives(options, rng):
    figures, steps = collections.defaultdict(list), 0
    weights = {fault: weight for fault, (weight, _) in FAULTS.items()}
    bug = options.plant if options.plant in planted.BUGS else None
    for number, layout in enumerate(options.layouts):
        count = len(range(number, options.collective_faults, len(options.layouts)))
        with fleet_of(*LAYOUTS[layout], bug) as fleet:
            inflict_some(fleet, "collectives", layout, weights, count, rng, figures)
            steps += fleet.steps
    done = [(fault, figures[fault]) for fault in FAULTS if fault in figures]
    tables.show(
        f"Collectives: seconds, median / worst, with a liveness timeout of {LIVENESS} s",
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


def name(fault):
    return fault.__name__.replace("_", " ").replace("gil", "GIL")


def spread(runs, key):
    values = [run[key] for run in runs if key in run]
    return f"{statistics.median(values):.2f} / {max(values):.2f}" if values else ""


def main(options):
    rng = random.Random(options.seed)
    for number, training in enumerate(options.trainings):
        if count := len(range(number, options.faults, len(options.trainings))):
            disturb_training(training, count, options, rng)
    if options.collective_faults:
        disturb_collectives(options, rng)


parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--faults", type=int, default=1000, help="how many for training, in all")
parser.add_argument("--trainings", nargs="+", choices=TRAININGS, default=list(TRAININGS))
parser.add_argument("--collective-faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
parser.add_argument(
    "--plant", choices=planted.BUGS | training_bugs.BUGS, help="a bug that the test should find"
)
try:
    main(parser.parse_args())
except Violation as violation:
    sys.exit(f"\nFAILED: {violation}")
