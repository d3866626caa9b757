"""All-reduce: a float32 sum in place, against Gloo and Open MPI."""

import argparse

import numpy as np
from matplotlib.figure import Figure

from benchmarks import rounds, tables
from benchmarks.tables import KIB, MIB

SIZES = [4, 68, KIB, 8 * KIB, 20_004, 64 * KIB, 300_004, MIB, 5_000_012, 16 * MIB, 128 * MIB]
TITLES = {
    "shm": "ours, shm",
    "mpi-shm": "MPI, shm",
    "tcp": "ours, tcp",
    "mpi-tcp": "MPI, tcp",
    "gloo": "Gloo",
}
# Ours, theirs, and the targets for the worst size and for the geometric mean.
COMPARISONS = [
    ("shm", "mpi-shm", 1.0, 1.8),
    ("shm", "gloo", 2.5, None),
    ("tcp", "gloo", 1.1, 3.0),
    ("tcp", "mpi-tcp", None, None),
]


def run(options: argparse.Namespace) -> None:
    """Print times and ratios for each number of ranks."""
    sizes, names = options.sizes or SIZES, options.libraries or list(TITLES)
    cases, results = [("all_reduce", "float32", nbytes) for nbytes in sizes], {}
    for ranks in options.ranks:
        results[ranks] = rounds.measure(names, ranks, cases, options.rounds)
        _report(ranks, sizes, results[ranks])
    if options.plot:
        _plot(options.plot, sizes, results)


def _plot(path: str, sizes: list[int], results: dict[int, dict[str, np.ndarray]]) -> None:
    styles = {"shm": "C0o-", "tcp": "C0o--", "mpi-shm": "C1s-", "mpi-tcp": "C1s--", "gloo": "C2^--"}
    figure = Figure((5 * len(results), 4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (ranks, times) in zip(panels, results.items(), strict=True):
        for name, seconds in times.items():
            panel.loglog(sizes, seconds * 1e6, styles[name], label=TITLES[name], markersize=4)
        ticks = [4, KIB, 64 * KIB, MIB, 128 * MIB]
        panel.set_xticks(ticks, [tables.size(tick) for tick in ticks])
        panel.set_title(f"All-reduce on {ranks} ranks")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("microseconds (lower is better)")
    panels[0].legend()
    figure.savefig(path, dpi=100)


def _report(ranks: int, sizes: list[int], times: dict[str, np.ndarray]) -> None:
    compared = [entry for entry in COMPARISONS if entry[0] in times and entry[1] in times]
    ratios = [times[theirs] / times[ours] for ours, theirs, _, _ in compared]
    labels = [f"{ours} vs {TITLES[theirs].split(',')[0]}" for ours, theirs, _, _ in compared]
    tables.show(
        f"All-reduce on {ranks} ranks: microseconds, and how many times faster we are",
        ["size", *(TITLES[name] for name in times), *labels],
        (
            [
                tables.size(nbytes),
                *(tables.microseconds(column[row]) for column in times.values()),
                *(tables.figures(ratio[row]) for ratio in ratios),
            ]
            for row, nbytes in enumerate(sizes)
        ),
    )
    print()
    for label, ratio, (_, _, worst, mean) in zip(labels, ratios, compared, strict=True):
        if worst:
            figure = f"{ratio.min():.2f}x at {tables.size(sizes[ratio.argmin()])}"
            tables.verdict(f"{label}, {worst}x at every size", figure, ratio.min() >= worst)
        if mean:
            average = tables.geometric_mean(ratio)
            tables.verdict(f"{label}, {mean}x geometric mean", f"{average:.2f}x", average >= mean)
