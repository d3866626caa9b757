"""Runs libraries in alternating rounds, so that a slow spell of the machine hits them all.

A virtual machine's cores move between dies every few seconds, which changes some times severalfold.
So ringleader and Open MPI, whose times are close, share their processes and alternate case by case.
"""

import sys
import time

import numpy as np

from benchmarks import launchers, timing
from benchmarks.workloads import Case

# Each library's seconds for one call, by round and then by case.
Rounds = dict[str, list[list[float]]]
_PAIRS = {"mpi-shm": "shm", "mpi-tcp": "tcp"}


def measure(
    names: list[str],
    ranks: int,
    cases: list[Case],
    rounds: int,
    seconds: float,
    overrides: dict[str, int] | None = None,
) -> Rounds:
    """Give each case about `seconds` in each round. `overrides` are values for `tuning.py`."""
    results: Rounds = {name: [] for name in names}
    pairs = {mpi: ours for mpi, ours in _PAIRS.items() if {mpi, ours} <= results.keys()}
    for number in range(1, rounds + 1):
        for name in (name for name in names if name not in pairs.values()):
            began, guest = time.monotonic(), pairs.get(name)
            job = timing.time_cases, cases, seconds, guest
            times = launchers.launch(name, ranks, *job, overrides=overrides)[0]
            for each, column in zip(filter(None, [name, guest]), times, strict=True):
                results[each].append(column)
            took = time.monotonic() - began
            print(f"{ranks} ranks, round {number}/{rounds}: {name}, {took:.0f} s", file=sys.stderr)
    return results


def medians(results: Rounds) -> dict[str, np.ndarray]:
    """Return each library's seconds for each case: the median of the rounds."""
    return {name: np.median(times, axis=0) for name, times in results.items()}
