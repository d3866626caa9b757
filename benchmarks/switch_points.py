"""Times the algorithms on both sides of each value in `collective/algorithms/tuning.py`."""

import argparse

from benchmarks import rounds, tables
from benchmarks.tables import KIB, MIB

# A setting, its candidates, the collective, the numbers of ranks, and the sizes.
EXPERIMENTS = [
    (
        "INLINE_BYTES",
        [0, 2**30],
        "all_reduce",
        [2, 4],
        [16 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB],
    ),
    (
        "SEGMENT_BYTES",
        [64 * KIB, 256 * KIB, 512 * KIB, MIB],
        "all_reduce",
        [2, 4],
        [5 * MIB, 64 * MIB],
    ),
    ("DIRECT_RANKS", [1, 64], "all_reduce", [4, 8, 16], [4, 256 * KIB, 16 * MIB]),
    ("FORWARDED_BLOCK_BYTES", [0, 2**30], "all_to_all", [16], [16 * KIB, 64 * KIB, 256 * KIB, MIB]),
]


def run(options: argparse.Namespace) -> None:
    """Print a table for each setting, over TCP."""
    for setting, values, collective, groups, sizes in EXPERIMENTS:
        cases = [(collective, "float32", n, {setting: value}) for n in sizes for value in values]
        rows = []
        for ranks in groups:
            times = rounds.measure(["tcp"], ranks, cases, options.rounds)["tcp"]
            for nbytes, row in zip(sizes, times.reshape(len(sizes), -1), strict=True):
                rows.append([str(ranks), tables.size(nbytes), *map(tables.microseconds, row)])
        header = ["ranks", "size", *(f"{value:,}" for value in values)]
        tables.show(f"Microseconds for {collective}, by {setting}", header, rows)
