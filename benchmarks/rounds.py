"""Runs libraries in alternating rounds, so that a slow spell of the machine hits them all."""

import sys
import time

import numpy as np

from benchmarks import launchers, timing
from benchmarks.workloads import Case

# Each library's seconds for one call, by round and then by case.
Rounds = dict[str, list[list[float]]]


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
    for number in range(1, rounds + 1):
        for name in names:
            began = time.monotonic()
            times = launchers.launch(
                name, ranks, timing.time_cases, cases, seconds, overrides=overrides
            )
            results[name].append(times[0])
            took = time.monotonic() - began
            print(f"{ranks} ranks, round {number}/{rounds}: {name}, {took:.0f} s", file=sys.stderr)
    return results


def medians(results: Rounds) -> dict[str, np.ndarray]:
    """Return each library's seconds for each case: the median of the rounds."""
    return {name: np.median(times, axis=0) for name, times in results.items()}
