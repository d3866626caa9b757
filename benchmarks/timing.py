"""On a rank: times calls in blocks, and checks the result of every block."""

import itertools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import libraries, workloads
from benchmarks.libraries import Library
from benchmarks.workloads import Case, Workload

BLOCKS, MIN_BLOCKS = 10, 3
# A case that has taken this many times its share stops, though it has too few blocks.
OVERRUN = 10


def time_cases(
    library: Library, cases: list[list[Any]], seconds: float, guest: str | None
) -> list[list[float]]:
    """Return the seconds for one call of each case: this library's, and then any `guest`'s."""
    each = [library, libraries.join(guest, Path())] if guest else [library]
    rows = [
        [time_call(one, workloads.make(one, Case(*case)), seconds) for one in each]
        for case in cases
    ]
    for one in each[1:]:
        one.close()
    return [*map(list, zip(*rows, strict=True))]


def time_call(library: Library, work: Workload, seconds: float) -> float:
    """Spend about `seconds` on blocks, and return their median for one call."""
    # Untimed: it dials the links and fills the library's caches, for each root.
    _, began = time_block(library, work, work.warm_up_calls)
    calls, times = 1, []
    while True:
        first, last = time_block(library, work, calls)
        each = (last - first) / calls
        wanted = min(int(seconds / BLOCKS / each), work.max_calls)
        if wanted >= 2 * calls or calls < wanted == work.max_calls:
            # So short a block measures how the ranks left the barrier.
            calls, times = wanted, []
            continue
        times.append(each)
        if last - began > seconds * (1 if len(times) >= MIN_BLOCKS else OVERRUN):
            return statistics.median(times)


def time_block(library: Library, work: Workload, calls: int) -> tuple[float, float]:
    """Return, alike on every rank, when the first rank began a block and the last one ended it."""
    steps, moments = list(itertools.islice(work.steps, calls)), np.zeros((library.size, 2))
    barriers = library.compile_loop(library.statements["barrier"])
    share = library.compile_loop(library.statements["all-reduce"], out=library.wrap(moments))
    work.reset()
    # A rank may fall asleep in the first, and wake late.
    barriers(range(2))
    began = time.monotonic()
    result = work.loop(steps)
    moments[library.rank] = began, time.monotonic()
    # This comes first, because checking would take the cores from a rank that is still timing.
    share([0])
    if not work.is_right(steps, result):
        raise SystemExit(f"wrong result on rank {library.rank}")
    return float(moments.min()), float(moments.max())
