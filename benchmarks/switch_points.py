"""Times the algorithms on both sides of each value in `collective/algorithms/tuning.py`."""

import argparse

import numpy as np

from benchmarks import rounds, tables
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Case

# A setting, its candidates, the collective, the numbers of ranks, and the sizes.
EXPERIMENTS = [
    (
        "INLINE_BYTES",
        [0, MIB],
        "all-reduce",
        [2, 4],
        [16 * KIB, 64 * KIB, 256 * KIB],
    ),
    (
        "SOCKET_SEGMENT_BYTES",
        [256 * KIB, 512 * KIB, MIB, 2 * MIB],
        "all-reduce",
        [2, 4],
        [5 * MIB, 64 * MIB],
    ),
    ("DIRECT_RANKS", [1, 64], "all-reduce", [4, 8, 16], [4, 256 * KIB, 16 * MIB]),
    ("FORWARDED_BLOCK_BYTES", [0, 2**30], "all-to-all", [16], [16 * KIB, 64 * KIB, 256 * KIB, MIB]),
]


def run(options: argparse.Namespace) -> None:
    """Print a table for each setting, over TCP."""
    for setting, values, collective, groups, sizes in EXPERIMENTS:
        cases = [Case(collective, nbytes) for nbytes in sizes]
        rows = []
        for ranks in groups:
            times: dict[int, list[list[float]]] = {value: [] for value in values}
            for value in values * options.rounds:
                raw = rounds.measure(["tcp"], ranks, cases, 1, options.seconds, {setting: value})
                times[value] += raw["tcp"]
            for nbytes, row in zip(sizes, np.median([*times.values()], axis=1).T, strict=True):
                rows.append([str(ranks), tables.size(nbytes), *map(tables.microseconds, row)])
        header = ["ranks", "size", *(f"{value:,}" for value in values)]
        tables.show(f"Microseconds for {collective}, by {setting}", header, rows)
