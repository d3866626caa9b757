"""Fails a process from an atexit handler, where neither an exception nor `sys.exit` can.

Python has chosen the status by then, and does not show it to handlers. It changes the status in one
documented case: to 120, if it cannot flush a standard stream. Unlike `os._exit`, that lets the
other handlers run.
"""

import contextlib
import sys
import traceback
from typing import Any

_MAINS = ("__main__", "runpy")


def fail(error: BaseException) -> None:
    """Print `error`, and have the process, which is exiting, end with a status other than 0."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):  # It may be closed.
            traceback.print_exception(error)
    if fatal_exception() is None:
        sys.stderr = _FailingLastFlush(sys.stderr)


def is_success(error: BaseException | None) -> bool:
    """Whether a block that ends with `error` has gone well, as it has with `sys.exit(0)`."""
    return error is None or (isinstance(error, SystemExit) and error.code in (None, 0))


def fatal_exception() -> BaseException | None:
    """Return the uncaught exception that is ending the program, if there is one."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error is None or error.__traceback__ is None or hasattr(sys, "ps1"):
        return None
    # A test runner or a notebook also leaves one there, but catches it below the outermost frame.
    frame = error.__traceback__.tb_frame
    return error if frame.f_back is None and frame.f_globals.get("__name__") in _MAINS else None


class _FailingLastFlush:
    """A stream that works as `stream` does, until the interpreter's own last flush."""

    closed = False  # Or Python would not flush it.

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def flush(self) -> None:
        self._stream.flush()
        if sys.is_finalizing():
            raise OSError("the program left a failure unread")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
