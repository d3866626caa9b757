"""A client and one worker, against TensorFlow's remote eager ops."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import tables

PROGRAM = str(Path(__file__).with_name("remote_program.py"))
# TensorFlow pins its own protobuf and NumPy, so it has an environment of its own.
TENSORFLOW_PYTHON = os.environ.get("TENSORFLOW_PYTHON", "build/tensorflow/bin/python")
TARGETS = {
    "a chain of small ops, each": 10,
    "one op and its result": 1.3,
    "64 MiB there and back": 1,
}


def run(options: argparse.Namespace) -> None:
    """Print times and ratios."""
    commands = [
        [sys.executable, "-P", PROGRAM, "ringleader"],
        [TENSORFLOW_PYTHON, "-P", PROGRAM, "tf"],
    ]
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    times = [
        [json.loads(subprocess.check_output(command, env=quiet)) for command in commands]
        for _ in range(options.rounds)
    ]
    ours, theirs = np.median(times, axis=0)
    tables.show(
        "Remote ops: microseconds",
        ["", "ours", "TensorFlow", "times faster"],
        (
            [name, tables.microseconds(a), tables.microseconds(b), tables.figures(b / a)]
            for name, a, b in zip(TARGETS, ours, theirs, strict=True)
        ),
    )
    print()
    for (name, target), ratio in zip(TARGETS.items(), theirs / ours, strict=True):
        tables.verdict(f"{name}, {target}x TensorFlow", f"{ratio:.2f}x", ratio >= target)
