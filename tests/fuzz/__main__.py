"""Fuzzes each parser. One that hangs is ended with its traceback."""

import argparse
import concurrent.futures
import faulthandler
import functools
import multiprocessing

from tests.fuzz.engine import fuzz
from tests.fuzz.targets import TARGETS


def run(options, name):
    faulthandler.dump_traceback_later(60 + options.inputs / 500, exit=True)
    accepted, slowest = fuzz(TARGETS[name], options.inputs, options.seed)
    faulthandler.cancel_dump_traceback_later()
    return f"{name}: {options.inputs:,} inputs, {accepted:,} not refused, slowest {slowest:.3f} s"


parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("--parsers", nargs="+", choices=TARGETS, default=list(TARGETS))
parser.add_argument("--inputs", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("fork")) as pool:
    for line in pool.map(functools.partial(run, options), options.parsers):
        print(line, flush=True)
