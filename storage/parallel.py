"""Overlaps the reads and the checksums of one transfer, which all release the GIL."""

import concurrent.futures
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 4


def each(function: Callable[[T], R], items: Sequence[T], *, in_turn: bool = False) -> list[R]:
    """Return each item's result. After a failure, items that have not started are left out."""
    if in_turn or len(items) < 2:
        return [*map(function, items)]
    threads = concurrent.futures.ThreadPoolExecutor(_THREADS, "ringleader-storage")
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)
