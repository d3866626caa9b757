"""Every collective and message, on float32, against Open MPI, MPICH and Gloo."""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks import launchers, libraries, rounds
from benchmarks.comparison import Comparison, Target
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Case

SIZES = [4, 192, 2 * KIB, 20_004, 192 * KIB, MIB, 3 * MIB, 16 * MIB, 128 * MIB]
TARGETS = {
    "shm vs Open MPI": Target(0.9, 1.2, 1.6),
    "tcp vs Open MPI": Target(0.85, 1.0, 1.25),
    "shm vs Gloo": Target(1.0),
    "tcp vs Gloo": Target(1.0),
}


def run(options: argparse.Namespace) -> None:
    """Print every call's times, then the summaries and the targets."""
    raw = json.loads(Path(options.load).read_text()) if options.load else _measure(options)
    cases = [Case(*case) for case in raw["cases"]]
    comparisons = [
        Comparison(int(ranks), cases, rounds.medians(times))
        for ranks, times in raw["ranks"].items()
    ]
    for comparison in comparisons:
        comparison.show_calls()
    for comparison in comparisons:
        comparison.show_summary()
        comparison.judge(TARGETS)
    if options.plot:
        # matplotlib takes longer to import than one call takes to measure.
        from benchmarks import plot

        plot.draw(options.plot, comparisons)


def _measure(options: argparse.Namespace) -> dict[str, Any]:
    names = options.libraries or list(launchers.TITLES)
    cases = [
        Case(call, nbytes, fixed_root=options.fixed_root)
        for call in options.calls or libraries.CALLS
        for nbytes in ([0] if call == "barrier" else options.sizes or SIZES)
    ]
    raw: dict[str, Any] = {"cases": cases, "ranks": {}}
    for ranks in options.ranks:
        raw["ranks"][ranks] = rounds.measure(names, ranks, cases, options.rounds, options.seconds)
        if options.save:
            Path(options.save).write_text(json.dumps(raw))
    return raw
