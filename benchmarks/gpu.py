"""Two ranks on one GPU, against Gloo on the same CUDA tensors; and a worker's GPU, against CuPy."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable

import numpy as np

import ringleader as rl
import ringleader.array as xp
from benchmarks import ddp, launchers, patterns, tables, timing
from benchmarks.libraries import Library
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Workload
from ringleader.core import cuda

SIZES = [4, 2 * KIB, 192 * KIB, MIB, 16 * MIB, 128 * MIB, 1024 * MIB]
# Our transport, a size, and how many times faster than Gloo we should be from that size on.
TARGETS = [("shm", 4, 1), ("shm", 16 * MIB, 10), ("tcp", MIB, 1.5)]
DDP_TARGET, PRODUCT_TARGET = 1.5, 1.05
MATRIX_ROWS, PRODUCTS = 8192, 10


def run(options: argparse.Namespace) -> None:
    """Print the floors, and then each comparison and its targets."""
    if not cuda.count():
        print("\ngpu: skipped, since it needs a GPU and the `cuda` extra (make bench ARGS=gpu)")
        return
    print(f"\nOn one {cuda.properties(1)[0].model}")
    sizes = options.sizes or SIZES
    _floors(sizes)
    _matrix_product(options.rounds)
    cuda.cupy().get_default_memory_pool().free_all_blocks()
    import torch

    if not torch.cuda.is_available():
        print("\ngpu: the comparisons with Gloo are skipped, since this torch cannot use the GPU")
        return
    _all_reduce(sizes, options)
    ddp.compare(options.rounds, "cuda:0", {"DDP": DDP_TARGET})


def _seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """Return the median time of some work, and of the wait for this process's GPU after it."""
    device, times = cuda.cupy().cuda.Device(), []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        work()
        device.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def _floors(sizes: list[int]) -> None:
    """No call that goes through the host can take less than one of these copies."""
    cupy = cuda.cupy()
    host, gpu = cupy.cuda.alloc_pinned_memory(max(sizes)), cupy.empty(max(sizes), np.uint8)

    def row(size: int) -> list[str]:
        down = _seconds(lambda: gpu.data.copy_to_host_async(host.ptr, size))
        up = _seconds(lambda: gpu.data.copy_from_host_async(host.ptr, size))
        rates = (tables.figures(size / each / 1e9) for each in (down, up))
        return [tables.size(size), *map(tables.microseconds, (down, up)), *rates]

    header = ["size", "to the host, µs", "to the GPU, µs", "to the host, GB/s", "to the GPU, GB/s"]
    tables.show("The floors: one copy between the GPU and pinned memory", header, map(row, sizes))


def _matrix_product(rounds: int) -> None:
    # Whole numbers, whose products are exact in any order.
    host = np.random.default_rng(0).integers(0, 4, (MATRIX_ROWS, MATRIX_ROWS)).astype(np.float32)
    with rl.LocalCluster(1) as cluster, rl.connect(cluster):
        operands = xp.asarray(host, device="/job:worker/task:0/device:GPU:0"), cuda.move(host, 0)

        def seconds_each(x: cuda.GpuArray) -> float:
            def multiply() -> None:
                for _ in range(PRODUCTS):
                    y = x @ x
                if float(y[0, -1]) != host[0] @ host[:, -1]:
                    raise SystemExit("wrong matrix product")

            return _seconds(multiply, 3) / PRODUCTS

        ours, theirs = np.median([[*map(seconds_each, operands)] for _ in range(rounds)], axis=0)
    tables.show(
        f"A product of float32 matrices with {MATRIX_ROWS} rows: microseconds",
        ["on a worker's GPU", "in CuPy"],
        [[*map(tables.microseconds, (ours, theirs))]],
    )
    print()
    claim, ratio = f"a matrix product, at most {PRODUCT_TARGET}x CuPy's time", ours / theirs
    tables.verdict(claim, f"{ratio:.2f}x", ratio <= PRODUCT_TARGET)


def _all_reduce(sizes: list[int], options: argparse.Namespace) -> None:
    raw: dict[str, list[list[float]]] = {"shm": [], "tcp": [], "gloo": []}
    for _, name in itertools.product(range(options.rounds), raw):
        raw[name].append(launchers.launch(name, 2, time_sums, sizes, options.seconds)[0])
    times = {name: np.median(each, axis=0) for name, each in raw.items()}
    ratios = {name: times["gloo"] / times[name] for name in ("shm", "tcp")}
    columns = [map(tables.microseconds, column) for column in times.values()]
    columns += [map(tables.figures, column) for column in ratios.values()]
    tables.show(
        "all-reduce on 2 ranks that share the GPU: microseconds, and how many times faster we are",
        ["size", *(launchers.TITLES[name] for name in times), *(f"{n} vs Gloo" for n in ratios)],
        zip(map(tables.size, sizes), *columns, strict=True),
    )
    print()
    for name, least, target in TARGETS:
        if held := [pair for pair in zip(ratios[name], sizes, strict=True) if pair[1] >= least]:
            claim, (ratio, size) = f"{name}, {target}x Gloo from {tables.size(least)}", min(held)
            tables.verdict(claim, f"{ratio:.2f}x for {tables.size(size)}", ratio >= target)


def time_sums(library: Library, sizes: list[int], seconds: float) -> list[float]:
    """On a rank: return the seconds for an all-reduce of each size."""
    return [timing.time_call(library, _summing(library, size), seconds) for size in sizes]


def _summing(library: Library, nbytes: int) -> Workload:
    """Each call sums the last one's result in place, so one wrong call shows at the end."""
    import torch

    # Each call doubles the values, so they start as small as they can.
    scale, length = 2.0**-126, max(nbytes // 4, 1)
    period = torch.from_numpy(patterns.of(library.rank) * scale).to("cuda:0")
    start = period.repeat(length // patterns.PERIOD + 1)[:length]
    out, total = start.clone(), patterns.total(library.size).astype(float) * scale
    calls = library.compile_loop(library.statements["all-reduce"], out=out)
    return Workload(
        lambda steps: (calls(steps), torch.cuda.synchronize(0)),
        itertools.repeat(0),
        lambda steps, _: patterns.holds(out.cpu().numpy(), total * 2.0 ** (len(steps) - 1)),
        lambda: (out.copy_(start), torch.cuda.synchronize(0)),
        max_calls=249,
    )
