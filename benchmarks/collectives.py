"""The other collectives, and half-precision sums, against Gloo."""

import argparse

import numpy as np

from benchmarks import rounds, tables
from benchmarks.tables import KIB, MIB

SIZES = [4, KIB, 64 * KIB, 300_004, MIB, 5_000_012, 16 * MIB, 128 * MIB]
CALLS = {
    "broadcast": ("broadcast", "float32"),
    "all-gather": ("all_gather", "float32"),
    "reduce-scatter": ("reduce_scatter", "float32"),
    "all-to-all": ("all_to_all", "float32"),
    "float16 sum": ("all_reduce", "float16"),
    "bfloat16 sum": ("all_reduce", "bfloat16"),
}


def run(options: argparse.Namespace) -> None:
    """Print how many times faster we are, over shared memory and over TCP."""
    sizes = options.sizes or SIZES
    cases = [(*call, nbytes) for call in CALLS.values() for nbytes in sizes]
    for ranks in options.ranks:
        times = rounds.measure(["shm", "tcp", "gloo"], ranks, cases, options.rounds)
        shm, tcp = (
            (times["gloo"] / times[ours]).reshape(len(CALLS), -1) for ours in ("shm", "tcp")
        )
        tables.show(
            f"Other collectives on {ranks} ranks: how many times faster than Gloo, shm / tcp",
            ["size", *CALLS],
            (
                [tables.size(nbytes), *map(_pair, shm[:, column], tcp[:, column])]
                for column, nbytes in enumerate(sizes)
            ),
        )
        print()
        for name, ratios in (("shm", shm), ("tcp", tcp)):
            call, column = np.unravel_index(ratios.argmin(), ratios.shape)
            worst = f"{ratios.min():.2f}x for {list(CALLS)[call]} of {tables.size(sizes[column])}"
            tables.verdict(f"{name} at least as fast as Gloo", worst, ratios.min() >= 1)


def _pair(shm: float, tcp: float) -> str:
    return f"{tables.figures(shm)} / {tables.figures(tcp)}"
