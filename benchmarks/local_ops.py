"""What the client adds to a small op, and how a tape's time grows."""

import argparse
import gc
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import ringleader as rl
import ringleader.array as xp
from benchmarks import tables

OPS: dict[str, Callable[[Any, Any], Any]] = {
    "x + x": lambda ns, x: x + x,
    "x * 2.0": lambda ns, x: x * 2.0,
    "exp(x)": lambda ns, x: ns.exp(x),
    "x @ x": lambda ns, x: x @ x,
    "sum(x)": lambda ns, x: ns.sum(x),
    "x[1:, 0]": lambda ns, x: x[1:, 0],
}
CHAINS = (1_000, 10_000, 100_000)
_CALLS = 5000


def run(options: argparse.Namespace) -> None:
    """Print both."""
    with rl.Context():
        rows = [[name, _seconds(op, np), _seconds(op, xp)] for name, op in OPS.items()]
        chains = [[min(_tape_seconds(n) for _ in range(options.rounds)) / n] for n in CHAINS]
    tables.show(
        "Small local ops: microseconds",
        ["", "NumPy", "ours", "more"],
        ([name, *map(tables.microseconds, (a, b, b - a))] for name, a, b in rows),
    )
    tables.show(
        "A tape, forward and backward: microseconds for each op",
        ["ops", "each"],
        ([f"{n:,}", tables.microseconds(each)] for n, (each,) in zip(CHAINS, chains, strict=True)),
    )
    print()
    extra, growth = max(b - a for _, a, b in rows), chains[-1][0] / chains[-2][0]
    tables.verdict("a small local op, within 10 us of NumPy", f"{extra * 1e6:.1f} us", extra < 1e-5)
    tables.verdict("ten times the tape, within 1.5x of linear", f"{growth:.2f}x", growth < 1.5)


def _seconds(op: Callable[[Any, Any], Any], namespace: Any) -> float:
    array = np.arange(16.0).reshape(4, 4)
    x = namespace.asarray(array)
    assert np.array_equal(np.asarray(op(namespace, x)), op(np, array))
    return (
        float(np.median(timeit.repeat(lambda: op(namespace, x), number=_CALLS, repeat=9))) / _CALLS
    )


def _tape_seconds(length: int) -> float:
    gc.collect()
    began = time.perf_counter()
    y = x = xp.ones(4)
    with rl.GradientTape() as tape:
        tape.watch(x)
        for _ in range(length // 2):
            y = y * 1.0 + x
    assert float(tape.gradient(y, x)[0]) == length // 2 + 1
    return time.perf_counter() - began
