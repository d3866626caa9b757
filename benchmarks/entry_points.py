"""What the ways into a call cost beside a small array's all-reduce, over shm on two ranks."""

import argparse
import itertools

import numpy as np

from benchmarks import launchers, libraries, patterns, progress, tables, timing, workloads
from benchmarks.libraries import Library
from benchmarks.workloads import Case, Workload

SMALL = Case("all-reduce", 192)
# Every length from 1 to this, shuffled, so that no cache of a sane size holds them.
LENGTHS = 4095
# With these, a user does not know the result's length, so only the all-reduce has an `out`.
CHANGING = {
    "all-reduce": "result = world.all_reduce(x, out=out)",
    "ragged all-gather": "result = world.all_gather(x)",
    "message": """
        if world.rank: result = world.recv(0); world.send(result, 0)
        else: world.send(x, 1); result = world.recv(1)""",
}
# A way in, what it is measured against, and at most how many times as long it may take.
TARGETS = [
    ("a Python number", "a small array", 2),
    ("async_op=True with its result", "a small array", 10),
    ("a dict of 50 small arrays", "a small array", 25),
    ("a small tensor through torch.distributed", "a small array", 8),
    *((f"{call}, changing lengths", f"{call}, a fixed length", 3) for call in CHANGING),
]


def run(options: argparse.Namespace) -> None:
    """Print each way's time, the targets, and whether calls progress while the GIL is held."""
    # The torch backend asks for "auto", and all groups of a process must ask alike.
    raw = launchers.launch("auto", 2, _time_ways, options.rounds, 3 * options.seconds)[0]
    times = {way: float(np.median(seconds)) for way, seconds in raw.items()}
    tables.show(
        "Ways in, over shm on 2 ranks. Unless it is named, the call is an all-reduce",
        ["way", "microseconds"],
        ([way, tables.microseconds(seconds)] for way, seconds in times.items()),
    )
    print()
    for way, base, most in TARGETS:
        ratio = times[way] / times[base]
        tables.verdict(f"{way}, at most {most}x {base}", f"{ratio:.2f}x", ratio <= most)
    progress.report()


def _time_ways(library: Library, rounds: int, seconds: float) -> dict[str, list[float]]:
    """All in one process, so that the ratios do not depend on where its pages and cores lie."""
    import ringleader.torch  # noqa: F401

    torch = libraries.join_torch("ringleader")
    later = {"all-reduce": "world.all_reduce(out, out=out, async_op=True).result()"}
    ways = {
        "a small array": workloads.make(library, SMALL),
        "a Python number": _number(library),
        "async_op=True with its result": workloads.make(library._replace(statements=later), SMALL),
        "a dict of 50 small arrays": _dict(library),
        "a small tensor through torch.distributed": workloads.make(torch, SMALL),
    }
    for call in CHANGING:
        ways[f"{call}, a fixed length"] = _lengths(
            library, call, np.full(LENGTHS, LENGTHS // 2 + 1)
        )
        ways[f"{call}, changing lengths"] = _lengths(library, call, np.arange(1, LENGTHS + 1))
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(rounds):
        for way, work in ways.items():
            times[way].append(timing.time_call(library, work, seconds))
    torch.close()
    return times


def _number(library: Library) -> Workload:
    loop = library.compile_loop("result = world.all_reduce(x)", "x")
    return Workload(loop, itertools.count(0.5), lambda steps, result: result == 2 * steps[-1])


def _dict(library: Library) -> Workload:
    def named(period: np.ndarray) -> dict[str, np.ndarray]:
        return {f"layer{i}": row.copy() for i, row in enumerate(period[:2400].reshape(50, -1))}

    expected = named(patterns.total(2))
    return Workload(
        library.compile_loop("result = world.all_reduce(x)", "x"),
        itertools.repeat(named(patterns.of(library.rank))),
        lambda _, result: all(np.array_equal(result[key], expected[key]) for key in expected),
    )


def _lengths(library: Library, call: str, lengths: np.ndarray) -> Workload:
    """A step is this rank's input, its `out`, and both ranks' lengths."""
    random, room = np.random.default_rng(0), np.empty(LENGTHS, np.float32)
    first = random.permutation(lengths)
    second = random.permutation(lengths) if call == "ragged all-gather" else first
    steps = [
        (patterns.of(library.rank)[: pair[library.rank]], room[: pair[0]], pair)
        for pair in zip(first, second, strict=True)
    ]

    def is_right(steps: list[tuple], result: np.ndarray) -> bool:
        parts = [patterns.of(rank)[:length] for rank, length in enumerate(steps[-1][2])]
        if call == "ragged all-gather":
            return np.array_equal(result, np.concatenate(parts))
        return np.array_equal(result, parts[0] if call == "message" else sum(parts))

    loop = library.compile_loop(CHANGING[call], "x, out, _")
    return Workload(loop, itertools.cycle(steps), is_right, lambda: room.fill(0))
