"""Overlaps the reads and the checksums of one transfer, which all release the GIL."""

import concurrent.futures
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_THREADS = 4


def each(function: Callable[[T], object], items: Sequence[T], *, serially: bool = False) -> None:
    """Call a function on each item. After a failure, skip the items that have not started."""
    if serially or len(items) < 2:
        list(map(function, items))
        return
    # Leaving `map` early cancels the rest.
    with concurrent.futures.ThreadPoolExecutor(_THREADS, "ringleader-storage") as threads:
        list(threads.map(function, items))
