"""The memory that calls on 1 GiB add, and that messages take before anyone asks for them."""

import argparse
import re
import time
from pathlib import Path

import numpy as np

from benchmarks import launchers, libraries, rounds, tables, timing, workloads
from benchmarks.libraries import Library
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Case

TRANSPORTS = ["shm", "tcp"]
SMALL, LARGE = 128 * MIB, 1024 * MIB
# The size of a message, and how many are in each of a flood's two waves.
FLOODS = {16 * MIB: 16, 32 * KIB: 8192, 256: 100_000}


def run(options: argparse.Namespace) -> None:
    """Print the worst rank's extra memory, and an all-reduce's time a byte against 128 MiB's."""
    calls = options.calls or [call for call in libraries.CALLS if call != "barrier"]
    for ranks in options.ranks:
        _report_calls(ranks, calls)
        cases = [Case("all-reduce", SMALL), Case("all-reduce", LARGE)]
        for name, [[small, large]] in rounds.measure(TRANSPORTS, ranks, cases, 1, 2).items():
            growth = large / LARGE / (small / SMALL)
            claim = f"{ranks} ranks over {name}, all-reduce within 1.25x of linear from 128 MiB"
            tables.verdict(claim, f"each byte takes {growth:.2f}x as long", growth <= 1.25)
    print("\nWhat a rank holds of two waves of sends, with a recv pending on another tag\n")
    for transport in TRANSPORTS:
        for nbytes, count in FLOODS.items():
            first, second = launchers.launch(transport, 2, _flood, nbytes, count)[0]
            claim = f"{count:,} x {tables.size(nbytes)} over {transport}, no more after the first"
            figure = f"{first / MIB:.1f} MiB, then {second / MIB:.1f}"
            tables.verdict(claim, figure, second - first <= MIB)


def _report_calls(ranks: int, calls: list[str]) -> None:
    added = {
        name: np.max(launchers.launch(name, ranks, _added, calls), axis=0) / MIB
        for name in TRANSPORTS
    }
    tables.show(
        f"MiB that a call on 1 GiB adds on {ranks} ranks, with what those above it have kept",
        ["call", *added],
        ([call, *(f"{mib[i]:.1f}" for mib in added.values())] for i, call in enumerate(calls)),
    )
    print()
    for name, mib in added.items():
        figure = f"{mib.max():.1f} MiB for {calls[mib.argmax()]}"
        tables.verdict(f"{ranks} ranks over {name}, at most 16 MiB", figure, mib.max() <= 16)


def _added(library: Library, calls: list[str]) -> list[int]:
    """Return the peak during each call, above what the rank held before the first."""
    # Our own buffers, and NumPy's random module, must be resident already.
    workloads.make(library, Case("message", LARGE)).reset()
    before, peaks = _resident("VmRSS"), []
    for call in calls:
        work = workloads.make(library, Case(call, LARGE))
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        timing.time_block(library, work, 2)
        peaks.append(_resident("VmHWM") - before)
    return peaks


def _flood(library: Library, nbytes: int, count: int) -> list[int]:
    """Rank 1 floods rank 0. Return the growth after each wave, and then see that none was lost."""
    world, x = library.names["world"], np.arange(nbytes // 4, dtype=np.float32)
    before, held, sends = _resident("VmRSS"), [], []
    pending = world.recv(1, tag=1, async_op=True) if world.rank == 0 else None
    for _ in range(2):
        if world.rank == 1:
            sends += [world.send(x, 0, async_op=True) for _ in range(count)]
        world.barrier()
        held.append(_settled() - before)
        world.barrier()
    if pending:
        assert all(np.array_equal(world.recv(1), x) for _ in range(2 * count))
        assert np.array_equal(pending.result(), x)
    else:
        for send in sends:
            send.result()
        world.send(x, 0, tag=1)
    return held


def _settled() -> int:
    """Return the resident bytes once they have stopped growing."""
    last = 0
    while (now := _resident("VmRSS")) > last + 64 * KIB:
        last = now
        time.sleep(0.5)
    return now


def _resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * KIB
