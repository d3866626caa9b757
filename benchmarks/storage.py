"""Checkpoints of 1 GiB against plain safetensors, and kills during saves."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import safetensors.numpy

import ringleader as rl
from benchmarks import tables
from tests.harness.kills import kill_during_saves

GIB, KILLS = 1 << 30, 200


def run(options: argparse.Namespace) -> None:
    """Print times, memory, and what the kills lost."""
    random = np.random.default_rng(0)
    values = {f"layer{i}": random.random(GIB // 16 // 4, np.float32) for i in range(16)}
    with tempfile.TemporaryDirectory(dir="build") as folder:
        runs = [_round(folder, values) for _ in range(options.rounds)]
        lost = kill_during_saves(os.path.join(folder, "kills"), KILLS)
    seconds = {key: statistics.median(run[key][0] for run in runs) for key in runs[0]}
    extra = {verb: max(run[verb, "ours"][1] for run in runs) for verb in ("save", "restore")}
    extra["restore"] -= GIB
    ratios = {verb: seconds[verb, "ours"] / seconds[verb, "plain"] for verb in extra}
    tables.show(
        "1 GiB in 16 tensors on a local disk: seconds",
        ["", "ours", "safetensors", "times as long", "extra MiB"],
        (
            [
                verb,
                *map(tables.figures, (seconds[verb, "ours"], seconds[verb, "plain"], ratios[verb])),
                f"{extra[verb] / 2**20:.0f}",
            ]
            for verb in extra
        ),
    )
    print()
    for verb, ratio in ratios.items():
        tables.verdict(f"{verb} within 1.5x of safetensors", f"{ratio:.2f}x", ratio <= 1.5)
        share = extra[verb] / GIB
        tables.verdict(f"{verb} with under 25% extra memory", f"{share:.1%}", share < 0.25)
    tables.verdict(f"{KILLS} kills during saves lose nothing", f"{lost} lost", not lost)


def _round(folder: str, values: dict[str, Any]) -> dict[tuple[str, str], tuple[float, int]]:
    plain, checkpoint = os.path.join(folder, "plain"), rl.Checkpoint(os.path.join(folder, "ours"))

    def save_plainly() -> None:
        safetensors.numpy.save_file(values, plain)
        with open(plain, "rb") as file:
            os.fsync(file.fileno())

    calls = {
        ("save", "plain"): save_plainly,
        ("save", "ours"): lambda: checkpoint.save(1, values),
        ("restore", "plain"): lambda: safetensors.numpy.load_file(plain),
        ("restore", "ours"): lambda: checkpoint.restore()[1],
    }
    return {key: _measure(call, values) for key, call in calls.items()}


def _measure(call: Callable[[], Any], expected: dict[str, Any]) -> tuple[float, int]:
    """Return a call's seconds, and the most memory that it added."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    began = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    samples.append(process.memory_info().rss)
    assert result is None or all(np.array_equal(result[k], v) for k, v in expected.items())
    return seconds, max(samples) - samples[0]
