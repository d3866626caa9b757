"""All-reduces of float16 and bfloat16, against Gloo. mpi4py's libraries have no bfloat16."""

import argparse

from benchmarks import rounds
from benchmarks.comparison import Comparison, Target
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Case

SIZES = [4, KIB, 300_004, 3 * MIB, 128 * MIB]


def run(options: argparse.Namespace) -> None:
    """Print times and ratios for each number of ranks."""
    sizes = options.sizes or SIZES
    cases = [Case("all-reduce", n, dtype) for dtype in ("float16", "bfloat16") for n in sizes]
    for ranks in options.ranks:
        raw = rounds.measure(["shm", "tcp", "gloo"], ranks, cases, options.rounds, options.seconds)
        comparison = Comparison(ranks, cases, rounds.medians(raw))
        comparison.show_calls()
        comparison.judge({"shm vs Gloo": Target(1.0), "tcp vs Gloo": Target(1.0)})
