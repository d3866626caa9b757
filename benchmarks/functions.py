"""What tracing gains, and how its own time grows."""

import argparse
import gc
import os
import statistics
import time
import unittest.mock
from collections.abc import Callable
from typing import Any

import numpy as np

import ringleader as rl
import ringleader.array as xp
from benchmarks import tables

CHAIN, GRADIENTS, SIZES = 300, 100, (1_000, 10_000)


def run(options: argparse.Namespace) -> None:
    """Print times and ratios."""
    pairs = {}
    with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx:
        pairs[f"a chain of {CHAIN} small ops, traced"] = _race(*_chains(ctx), options.rounds)
        each = [min(_tracing_seconds(ctx, n) for _ in range(options.rounds)) / n for n in SIZES]
    for transport in ("shm", "tcp"):
        chosen = unittest.mock.patch.dict(os.environ, RINGLEADER_TRANSPORT=transport)
        with chosen, rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:
            name = f"a step with {GRADIENTS} small gradients over {transport}, fused"
            pairs[name] = _race(*_steps(ctx), options.rounds)
    tables.show(
        "Traced functions: microseconds for a call and its result",
        ["", "with", "without", "times faster"],
        (
            [name, *map(tables.microseconds, (a, b)), tables.figures(b / a)]
            for name, (a, b) in pairs.items()
        ),
    )
    tables.show(
        "Tracing, optimising, sending and a first call: microseconds for each node",
        ["nodes", "each"],
        ([f"{n:,}", tables.microseconds(t)] for n, t in zip(SIZES, each, strict=True)),
    )
    print()
    for name, (ours, other) in pairs.items():
        tables.verdict(f"{name}, 3x", f"{other / ours:.2f}x", other >= 3 * ours)
    growth = each[1] / each[0]
    tables.verdict("ten times the nodes, within 1.5x of linear", f"{growth:.2f}x", growth < 1.5)


def _race(first: Callable[[], Any], second: Callable[[], Any], rounds: int) -> tuple[float, float]:
    """Call each in turn, checking that they agree, and return their median times."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(100 * rounds):
        results = []
        for call, own in zip((first, second), times, strict=True):
            began = time.perf_counter()
            results.append(call())
            own.append(time.perf_counter() - began)
        assert np.array_equal(*results)
    return statistics.median(times[0]), statistics.median(times[1])


def _chain(x: rl.Tensor, length: int) -> rl.Tensor:
    total = x
    for _ in range(length):
        total = total + x
    return total


def _chains(ctx: rl.Context) -> list[Callable[[], Any]]:
    x = xp.ones((2, 2), dtype=xp.float32, device=ctx.tasks[0])
    return [lambda f=f: f(x, CHAIN).numpy() for f in (rl.function(_chain), _chain)]


def _steps(ctx: rl.Context) -> list[Callable[[], Any]]:
    parallel = rl.ParallelDevice(ctx.tasks)
    data = parallel.pack([np.full(16, rank + 1, np.float32) for rank in range(2)])

    def stepper(fuse: bool) -> Callable[[], Any]:
        with parallel:
            weights = [rl.Variable(xp.ones(16, dtype=xp.float32)) for _ in range(GRADIENTS)]

        @rl.function(passes={"fuse_all_reduces": fuse})
        def step(x: rl.Tensor) -> rl.Tensor:
            with parallel:
                with rl.GradientTape() as tape:
                    for weight in weights:
                        x = x * weight
                    loss = xp.sum(x)
                for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                    weight.assign_sub(1e-6 * parallel.all_reduce(gradient))
            return parallel.unpack(loss)[0]

        return lambda: step(data).numpy()

    return [stepper(True), stepper(False)]


def _tracing_seconds(ctx: rl.Context, nodes: int) -> float:
    x = xp.ones(2, device=ctx.tasks[0])
    gc.collect()
    began = time.perf_counter()
    assert float(rl.function(_chain)(x, nodes)[0]) == nodes + 1
    return time.perf_counter() - began
