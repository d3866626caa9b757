"""Compares our times with the peers': a table for each call, a summary, and the targets."""

from typing import NamedTuple

import numpy as np

from benchmarks import tables
from benchmarks.launchers import TITLES
from benchmarks.workloads import Case

# Our transport, and the peers whose fastest it is held to. Over TCP, only those that use TCP.
RIVALS = {
    "shm vs Open MPI": ("shm", ["mpi-shm"]),
    "shm vs fastest": ("shm", ["mpi-shm", "mpich-shm", "mpi-tcp", "mpich-tcp", "gloo"]),
    "shm vs Gloo": ("shm", ["gloo"]),
    "tcp vs Open MPI": ("tcp", ["mpi-tcp"]),
    "tcp vs fastest": ("tcp", ["mpi-tcp", "mpich-tcp", "gloo"]),
    "tcp vs Gloo": ("tcp", ["gloo"]),
}


class Target(NamedTuple):
    """Times faster: at the worst size, as each call's geometric mean, and as that of all cases."""

    worst: float
    each_call: float | None = None
    overall: float | None = None


class Comparison:
    """Each library's seconds for some cases, on one number of ranks."""

    def __init__(self, ranks: int, cases: list[Case], times: dict[str, np.ndarray]) -> None:
        self.ranks, self.cases, self.times = ranks, cases, times
        self.rows: dict[str, list[int]] = {}
        for row, case in enumerate(cases):
            self.rows.setdefault(_call(case), []).append(row)
        self.ratios = {
            label: np.min(theirs, axis=0) / times[ours]
            for label, (ours, peers) in RIVALS.items()
            if ours in times and (theirs := [times[peer] for peer in peers if peer in times])
        }

    def show_calls(self) -> None:
        """Print a table for each call."""
        for call, rows in self.rows.items():
            tables.show(
                f"{call} on {self.ranks} ranks: microseconds, and how many times faster we are",
                ["size", *(TITLES[name] for name in self.times), *self.ratios],
                (
                    [
                        tables.size(self.cases[row].nbytes),
                        *(tables.microseconds(column[row]) for column in self.times.values()),
                        *(tables.figures(ratio[row]) for ratio in self.ratios.values()),
                    ]
                    for row in rows
                ),
            )

    def show_summary(self) -> None:
        """Print a line for each call, and one for all."""
        if self.ratios:
            tables.show(
                f"Times faster on {self.ranks} ranks: geometric mean / at the worst size",
                ["call", *self.ratios],
                (
                    [call, *(_mean_and_worst(ratio[rows]) for ratio in self.ratios.values())]
                    for call, rows in (*self.rows.items(), ("all", slice(None)))
                ),
            )

    def judge(self, targets: dict[str, Target]) -> None:
        """Print how each target fared, if its libraries were measured."""
        print()
        for label, (worst, each_call, overall) in targets.items():
            if (ratio := self.ratios.get(label)) is None:
                continue
            claim = f"{self.ranks} ranks, {label}"
            by_case = dict(zip(map(_name, self.cases), ratio, strict=True))
            _judge_least(f"{claim}, {worst}x at every size", by_case, worst)
            if each_call:
                means = {call: tables.geometric_mean(ratio[i]) for call, i in self.rows.items()}
                _judge_least(f"{claim}, {each_call}x as each call's mean", means, each_call)
            if overall:
                mean = tables.geometric_mean(ratio)
                tables.verdict(f"{claim}, {overall}x over all", f"{mean:.2f}x", mean >= overall)


def _call(case: Case) -> str:
    return case.call if case.dtype == "float32" else f"{case.dtype} {case.call}"


def _name(case: Case) -> str:
    return f"{_call(case)} of {tables.size(case.nbytes)}" if case.nbytes else _call(case)


def _mean_and_worst(ratios: np.ndarray) -> str:
    return f"{tables.figures(tables.geometric_mean(ratios))} / {tables.figures(ratios.min())}"


def _judge_least(claim: str, ratios: dict[str, float], target: float) -> None:
    least = min(ratios, key=ratios.__getitem__)
    short = sum(ratio < target for ratio in ratios.values())
    count = f"; {short} of {len(ratios)} fall short" if short else ""
    tables.verdict(claim, f"{ratios[least]:.2f}x for {least}{count}", not short)
