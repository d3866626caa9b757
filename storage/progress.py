"""A bar for a long transfer, if standard error is a terminal."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], object]

_PATIENCE_SECONDS = 1.0
# Only one bar is shown at a time.
_showing = threading.Lock()


def ignore(size: int) -> None:
    """The `Advance` of a transfer that has no bar."""


@contextlib.contextmanager
def shown(label: str, total: int) -> Iterator[Advance]:
    """Give a function to call with each number of bytes that is done."""
    if not (sys.stderr and sys.stderr.isatty() and _showing.acquire(blocking=False)):
        yield ignore
        return
    with contextlib.ExitStack() as ending:
        ending.callback(_showing.release)
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(binary_units=True),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        ending.callback(bar.live.stop)
        timer = threading.Timer(_PATIENCE_SECONDS, bar.start)
        timer.start()
        ending.callback(timer.join)
        ending.callback(timer.cancel)
        yield functools.partial(bar.advance, bar.add_task(label, total=total))
