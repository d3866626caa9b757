"""Runs the benchmarks that are named. By default that is all but switch-points."""

import argparse
import importlib

from benchmarks import launchers, libraries

DEFAULT = [
    "collectives",
    "half-precision",
    "entry-points",
    "oversubscribed",
    "slow-link",
    "memory",
    "remote-ops",
    "local-ops",
    "functions",
    "sharded",
    "sharded-memory",
    "storage",
    "ddp",
    "gpu",
    "elastic",
    "cluster",
    "clients",
    "tls",
    "scale",
]
SUITES = [*DEFAULT, "switch-points"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
parser.add_argument("--rounds", type=int, default=3, help="alternating rounds (default 3)")
parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4], choices=[2, 4, 8, 16])
parser.add_argument("--sizes", type=int, nargs="+", metavar="BYTES", help="up to 1 GiB")
parser.add_argument(
    "--seconds", type=float, default=0.06, help="for each case in each round (default 0.06)"
)
group = parser.add_argument_group("for collectives")
group.add_argument("--calls", nargs="+", choices=libraries.CALLS)
group.add_argument("--libraries", nargs="+", choices=list(launchers.TITLES))
group.add_argument("--fixed-root", action="store_true", help="keep root 0 instead of rotating")
group.add_argument("--save", metavar="FILE", help="keep each round's times as JSON")
group.add_argument("--load", metavar="FILE", help="report saved times instead of measuring")
group.add_argument("--plot", metavar="FILE", help="draw every call against the fastest peer")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite called {', '.join(sorted(unknown))}")
for suite in options.suites or (["collectives"] if options.load else DEFAULT):
    importlib.import_module(f"benchmarks.{suite.replace('-', '_')}").run(options)
