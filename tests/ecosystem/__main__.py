"""Runs SciPy's and scikit-learn's array API functions on remote tensors, against NumPy."""

import argparse
import collections
import os
import re
import sys
import warnings

# SciPy reads this once, when it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import sklearn

import ringleader as rl
from tests.ecosystem import scipy_cases, sklearn_cases
from tests.ecosystem.comparison import judge

parser = argparse.ArgumentParser(prog="python -m tests.ecosystem", description=__doc__)
parser.add_argument("patterns", nargs="*", help="run the cases whose names match one of these")
parser.add_argument("--verbose", action="store_true", help="also list the cases that pass")
parser.add_argument("--shards", type=int, help="split each array over this many workers")
options = parser.parse_args()

sklearn.set_config(array_api_dispatch=True)
warnings.simplefilter("ignore")
counts = collections.Counter()
with rl.LocalCluster(options.shards or 1) as cluster, rl.connect(cluster) as ctx:
    device = rl.ShardedDevice(ctx.tasks) if options.shards else ctx.devices[0]
    for case in (*scipy_cases.cases(), *sklearn_cases.cases()):
        if re.search("|".join(options.patterns), case.name):
            verdict, detail = judge(case, ctx, device)
            counts[verdict] += 1
            if options.verbose or verdict != "passed":
                print(f"{verdict}: {case.name}: {detail}", flush=True)
print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
sys.exit(bool(counts["FAILED"] or not counts["passed"]))
