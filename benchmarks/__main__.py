"""Runs the benchmarks that are named, or all of them."""

import argparse

from benchmarks import all_reduce, cluster

SUITES = {"all-reduce": all_reduce.run, "cluster": cluster.run}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
parser.add_argument("--rounds", type=int, default=3, help="alternating rounds (default 3)")
parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4], choices=[2, 4, 8])
parser.add_argument("--sizes", type=int, nargs="+", metavar="BYTES")
parser.add_argument("--libraries", nargs="+", choices=list(all_reduce.TITLES))
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite called {', '.join(sorted(unknown))}")
for suite in options.suites or SUITES:
    SUITES[suite](options)
