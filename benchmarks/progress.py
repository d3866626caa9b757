"""Whether an asynchronous call goes on while its caller holds the GIL."""

import ctypes
import time

import numpy as np

from benchmarks import launchers, tables
from benchmarks.libraries import Library
from benchmarks.tables import MIB

NBYTES = 64 * MIB
HOLD_MICROSECONDS = 900_000


def report() -> None:
    """Print how much of a large result had arrived when the caller let go."""
    print(f"\nAsynchronous calls of {tables.size(NBYTES)}, while both ranks hold the GIL\n")
    for transport in ("shm", "tcp"):
        by_rank = launchers.launch(transport, 2, _hold_the_gil)
        for call in by_rank[0]:
            shares, waits = zip(*(results[call] for results in by_rank), strict=True)
            figure = f"{min(shares):.0%} arrived, then a wait of {max(waits) * 1e3:.1f} ms"
            tables.verdict(f"{call} over {transport} finishes", figure, min(shares) == 1)


def _hold_the_gil(library: Library) -> dict[str, tuple[float, float]]:
    world, other = library.names["world"], 1 - library.rank
    x, out = np.full(NBYTES // 4, world.rank + 1, np.float32), np.empty(NBYTES // 4, np.float32)
    calls = {
        "all-reduce": (3, lambda: [world.all_reduce(x, out=out, async_op=True)]),
        "send and recv": (
            other + 1,
            lambda: [
                world.recv(other, out=out, async_op=True),
                world.send(x, other, async_op=True),
            ],
        ),
    }
    # Unlike CDLL's, a PyDLL's functions keep the GIL.
    hold, results = ctypes.PyDLL(None).usleep, {}
    for call, (expected, start) in calls.items():
        # The first pass dials the links, which takes Python.
        for microseconds in (0, HOLD_MICROSECONDS):
            out.fill(0)
            world.barrier()
            futures = start()
            hold(microseconds)
            # A sample, so that the call cannot catch up while we look.
            sample, began = out[4095::4096].tolist(), time.monotonic()
            for future in futures:
                future.result()
            results[call] = sample.count(expected) / len(sample), time.monotonic() - began
            assert out.min() == out.max() == expected
    return results
