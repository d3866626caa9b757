"""Runs libraries in alternating rounds, so that a slow spell of the machine hits them all."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import libraries


def measure(names: list[str], ranks: int, cases: list[Any], rounds: int) -> dict[str, np.ndarray]:
    """Return each library's seconds for each case: the median of the rounds."""
    results: dict[str, list[list[float]]] = {name: [] for name in names}
    for number in range(rounds):
        for name in names:
            print(f"{ranks} ranks, round {number + 1} of {rounds}: {name}", file=sys.stderr)
            results[name].append(_one_round(name, ranks, cases))
    return {name: np.median(times, axis=0) for name, times in results.items()}


def _one_round(name: str, ranks: int, cases: list[Any]) -> list[float]:
    """For each case, the median over blocks of the slowest rank's time."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cases.json").write_text(json.dumps(cases))
        program = ["-m", "benchmarks.rank", name, folder]
        subprocess.run(libraries.command(name, ranks, program), check=True)
        by_rank = [json.loads(Path(folder, f"{rank}.times").read_text()) for rank in range(ranks)]
    return [float(np.median(np.max(blocks, axis=0))) for blocks in zip(*by_rank, strict=True)]
