"""What each rank runs: times one library on a list of cases, and checks every timed result.

Calls are timed in blocks. Each block starts from known values, and every call sums the last
one's result in place, so one wrong call would show in the check at the end of the block.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import libraries

SECONDS_PER_CASE = 0.25
MIN_BLOCKS, MAX_BLOCKS = 5, 400
# The sums double or quadruple with each call, and must stay finite.
MAX_CALLS_PER_BLOCK = 40


def time_all_reduce(library: Any, nbytes: int) -> list[float]:
    """Return this rank's seconds for one call, from each block."""
    pattern = (np.arange(nbytes // 4, dtype=np.int32) % 251).astype(np.float32)
    x = np.empty_like(pattern)
    call, size = library.all_reduce(x), library.size
    total = pattern * size + size * (size - 1) // 2

    def block(calls: int) -> float:
        np.add(pattern, library.rank, out=x)
        library.barrier()
        call()  # Untimed: it lines the ranks up and warms the caches.
        began = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = time.perf_counter() - began
        # Checking takes the cores from a rank that is still timing, so wait for it.
        library.barrier()
        np.divide(x, float(size) ** calls, out=x)
        if not np.array_equal(x, total):
            raise SystemExit(f"wrong sum of {nbytes} bytes on rank {library.rank}")
        return seconds / calls

    block(1)
    estimate = np.array([block(2) / size], np.float32)
    library.all_reduce(estimate)()
    calls = int(np.clip(SECONDS_PER_CASE / MIN_BLOCKS / 4 / estimate[0], 1, MAX_CALLS_PER_BLOCK))
    blocks = int(np.clip(SECONDS_PER_CASE / calls / estimate[0], MIN_BLOCKS, MAX_BLOCKS))
    return [block(calls) for _ in range(blocks)]


def main(name: str, folder: Path) -> None:
    """Run the cases in `folder`, and leave the times there."""
    library = libraries.join(name, folder)
    times = [time_all_reduce(library, n) for n in json.loads((folder / "cases.json").read_text())]
    (folder / f"{library.rank}.times").write_text(json.dumps(times))
    library.barrier()
    library.close()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
