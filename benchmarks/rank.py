"""What each rank runs: times one library on a list of cases, and checks the results.

Calls are timed in blocks, and each block is checked. In a block of all-reduces every call sums
the last one's result in place, so one wrong call would show at the end.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import libraries
from ringleader.collective.algorithms import tuning
from ringleader.core.dtypes import named

SECONDS_PER_CASE = 0.15
MIN_BLOCKS, MAX_BLOCKS = 3, 200
MAX_CALLS_PER_BLOCK = 40


class Workload(NamedTuple):
    """A call, what to do before a block of them, and a check on the last result of so many."""

    call: libraries.Call
    reset: Callable[[], object]
    is_right: Callable[[Any, int], bool]
    max_calls: int = MAX_CALLS_PER_BLOCK


def pattern(length: int, rank: int) -> np.ndarray:
    """Return small whole numbers, so that their sums are exact in any order and any dtype."""
    return np.tile(np.arange(13, dtype=np.float32) + rank % 4, length // 13 + 1)[:length]


def summing(library: Any, dtype: str, nbytes: int) -> Workload:
    """An all-reduce in place."""
    size, length = library.size, max(nbytes // named(dtype).itemsize, 1)
    # Each call multiplies the values by the group's size, and they must stay finite.
    scale, headroom = (2.0**-14, 23) if dtype == "float16" else (1.0, 110)
    start = (pattern(length, library.rank) * scale).astype(named(dtype))
    total = np.tile(sum(pattern(13, rank) for rank in range(size)) * scale, length // 13 + 1)[
        :length
    ]
    x = np.empty_like(start)

    def is_right(_: Any, calls: int) -> bool:
        return np.array_equal(np.divide(x, float(size) ** (calls - 1), dtype=np.float32), total)

    most = min(headroom // (size.bit_length() - 1) - 1, MAX_CALLS_PER_BLOCK)
    return Workload(library.all_reduce(x), lambda: np.copyto(x, start), is_right, most)


def moving(library: Any, collective: str, nbytes: int) -> Workload:
    """Any other collective, on float32. `nbytes` is the size of the whole array."""
    rank, size = library.rank, library.size
    share = max(nbytes // 4 // size, 1)
    mine = slice(rank * share, (rank + 1) * share)
    x = pattern(share if collective == "all_gather" else share * size, rank)
    expected = {
        "broadcast": lambda: pattern(len(x), 0),
        "all_gather": lambda: np.concatenate([pattern(share, r) for r in range(size)]),
        "reduce_scatter": lambda: sum(pattern(len(x), r)[mine] for r in range(size)),
        "all_to_all": lambda: np.concatenate([pattern(len(x), r)[mine] for r in range(size)]),
    }[collective]()
    room = np.empty_like(expected)
    return Workload(
        library.mover(collective, x, room),
        lambda: room.fill(-1),
        lambda result, _: np.array_equal(result, expected),
    )


def time_blocks(library: Any, work: Workload) -> list[float]:
    """Return this rank's seconds for one call, from each block."""
    call = work.call

    def block(calls: int) -> float:
        work.reset()
        library.barrier()
        call()  # Untimed: it lines the ranks up and warms the caches.
        began = time.perf_counter()
        for _ in range(calls):
            result = call()
        seconds = time.perf_counter() - began
        # Checking takes the cores from a rank that is still timing, so wait for it.
        library.barrier()
        if not work.is_right(result, calls + 1):
            raise SystemExit(f"wrong result on rank {library.rank}")
        return seconds / calls

    estimate = np.array([block(1) / library.size], np.float32)
    library.all_reduce(estimate)()
    calls = int(np.clip(SECONDS_PER_CASE / MIN_BLOCKS / 4 / estimate[0], 1, work.max_calls))
    blocks = int(np.clip(SECONDS_PER_CASE / calls / estimate[0], MIN_BLOCKS, MAX_BLOCKS))
    return [block(calls) for _ in range(blocks)]


def main(name: str, folder: Path) -> None:
    """Run the cases in `folder`, and leave the times there."""
    library, times = libraries.join(name, folder), []
    for collective, dtype, nbytes, *overrides in json.loads((folder / "cases.json").read_text()):
        for values in overrides:
            vars(tuning).update(values)
        summed = collective == "all_reduce"
        work = summing(library, dtype, nbytes) if summed else moving(library, collective, nbytes)
        times.append(time_blocks(library, work))
    (folder / f"{library.rank}.times").write_text(json.dumps(times))
    library.barrier()
    library.close()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
