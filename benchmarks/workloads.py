"""Each call's buffers, and the check of what a block of such calls leaves in them."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import patterns
from benchmarks.libraries import Library, Loop


class Case(NamedTuple):
    """What to time. `nbytes` is the whole array's, rounded to give each peer an equal part."""

    call: str
    nbytes: int
    dtype: str = "float32"
    fixed_root: bool = False


class Workload(NamedTuple):
    """A loop of calls, one for each step, and a check given a block's steps and last result."""

    loop: Loop
    steps: Iterator[Any]
    is_right: Callable[[list[Any], Any], bool]
    reset: Callable[[], object] = lambda: None
    max_calls: int = 100_000
    warm_up_calls: int = 1


def make(library: Library, case: Case) -> Workload:
    """Prepare a case. Its buffers are the next case's too."""
    if case.dtype == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return _summing(library, case) if case.call == "all-reduce" else _moving(library, case)


@functools.cache
def _buffer(name: str) -> np.ndarray:
    """Return memory that cases share, because fresh pages cost more than most calls on them."""
    return np.empty(1 << 30, np.uint8)


def _array(name: str, length: int, dtype: str) -> np.ndarray:
    return np.ndarray(length, dtype, _buffer(name))


def _summing(library: Library, case: Case) -> Workload:
    """Each call sums the last one's result in place, so one wrong call shows at the end."""
    size = library.size
    out = _array("out", max(case.nbytes // np.dtype(case.dtype).itemsize, 1), case.dtype)
    # Each call multiplies the values by the group's size, so they start as small as they can.
    scale, doublings = (2.0**-14, 25) if case.dtype == "float16" else (2.0**-126, 249)
    start = (patterns.of(library.rank) * scale).astype(case.dtype)
    total = patterns.total(size).astype(float) * scale
    return Workload(
        library.compile_loop(library.statements["all-reduce"], out=library.wrap(out)),
        itertools.repeat(0),
        lambda steps, _: patterns.holds(out, total * float(size) ** (len(steps) - 1)),
        lambda: patterns.fill(out, start),
        doublings // (size.bit_length() - 1),
    )


def _moving(library: Library, case: Case) -> Workload:
    """Any other call reads `x`, which never changes, and writes `out`."""
    rank, size, wrap = library.rank, library.size, library.wrap
    x_parts, out_parts = {
        "all-gather": (1, size),
        "gather": (1, size),
        "scatter": (size, 1),
        "reduce-scatter": (size, 1),
        "all-to-all": (size, size),
        "halo": (2, 2),
    }.get(case.call, (1, 1))
    part = max(case.nbytes // np.dtype(case.dtype).itemsize // max(x_parts, out_parts), 1)
    x, out = _array("x", x_parts * part, case.dtype), _array("out", out_parts * part, case.dtype)
    patterns.fill(x, patterns.of(rank))
    outs = np.split(out, out_parts)
    loop = library.compile_loop(
        library.statements[case.call],
        x=wrap(x),
        out=wrap(out),
        spare=wrap(_array("spare", len(out), case.dtype)),
        xs=[wrap(piece) for piece in np.split(x, x_parts)],
        outs=[wrap(piece) for piece in outs],
        x_at=[wrap(x) if root == rank else None for root in range(size)],
        out_at=[wrap(out) if root == rank else None for root in range(size)],
        x_or_out=[wrap(x if root == rank else out) for root in range(size)],
        rank=rank,
        left=(rank - 1) % size,
        right=(rank + 1) % size,
        partner=rank ^ 1,
        leads=rank % 2 == 0,
    )

    def is_right(roots: list[int], _: None) -> bool:
        sources = _sources(case.call, rank, size, roots)
        if sources is None:
            return patterns.holds(out, np.zeros(patterns.PERIOD))
        pairs = zip(outs, sources, strict=True)
        return all(patterns.holds(piece, period, n * part) for piece, (period, n) in pairs)

    roots = itertools.cycle([0] if case.fixed_root else range(size))
    warm_up_calls = size if case.nbytes <= 1 << 20 else 1
    return Workload(loop, roots, is_right, lambda: out.fill(0), warm_up_calls=warm_up_calls)


def _sources(
    call: str, rank: int, size: int, roots: list[int]
) -> list[tuple[np.ndarray, int]] | None:
    """For each part of `out`, whose data it holds and which part of it. None if it is untouched."""
    of = patterns.of
    match call:
        case "reduce" if rank in roots:
            return [(patterns.total(size), 0)]
        case "broadcast" if others := [root for root in roots if root != rank]:
            return [(of(others[-1]), 0)]
        case "all-gather" | "gather" if call == "all-gather" or rank in roots:
            return [(of(sender), 0) for sender in range(size)]
        case "scatter":
            return [(of(roots[-1]), rank)]
        case "reduce-scatter":
            return [(patterns.total(size), rank)]
        case "all-to-all":
            return [(of(sender), rank) for sender in range(size)]
        case "message":
            return [(of(rank - rank % 2), 0)]
        case "halo":
            return [(of((rank - 1) % size), 0), (of((rank + 1) % size), 1)]
    return None
