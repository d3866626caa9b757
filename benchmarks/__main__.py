"""Runs the benchmarks that are named. By default that is all but switch-points."""

import argparse

from benchmarks import (
    all_reduce,
    clients,
    cluster,
    collectives,
    ddp,
    functions,
    local_ops,
    memory,
    remote_ops,
    scale,
    slow_link,
    storage,
    switch_points,
    tls,
)

DEFAULT = {
    "all-reduce": all_reduce.run,
    "collectives": collectives.run,
    "slow-link": slow_link.run,
    "memory": memory.run,
    "remote-ops": remote_ops.run,
    "local-ops": local_ops.run,
    "functions": functions.run,
    "storage": storage.run,
    "ddp": ddp.run,
    "cluster": cluster.run,
    "clients": clients.run,
    "tls": tls.run,
    "scale": scale.run,
}
SUITES = DEFAULT | {"switch-points": switch_points.run}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
parser.add_argument("--rounds", type=int, default=3, help="alternating rounds (default 3)")
parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4], choices=[2, 4, 8])
parser.add_argument("--sizes", type=int, nargs="+", metavar="BYTES")
parser.add_argument(
    "--libraries", nargs="+", choices=list(all_reduce.TITLES), help="for all-reduce"
)
parser.add_argument("--plot", metavar="FILE", help="draw the all-reduce times")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite called {', '.join(sorted(unknown))}")
for suite in options.suites or DEFAULT:
    SUITES[suite](options)
