"""Finds the line of the user's program that submitted an op, for errors and logs."""

import functools
import site
import sys
import sysconfig
import traceback
from typing import Any


def calling_frame() -> Any:
    """Return the frame that called the function which calls this."""
    # A variable that held this frame would make a cycle, which keeps every caller's tensors alive.
    return sys._getframe(2)


def calling_line(ours: int = 1) -> str:
    """Return the innermost line outside ringleader, skipping `ours` frames unseen."""
    # Every op comes here, and walking back from `inspect.currentframe()` takes twice as long.
    frame = sys._getframe(ours + 1)
    while frame.f_globals.get("__name__", "").startswith("ringleader.") and frame.f_back:
        frame = frame.f_back
    return _site(frame.f_code.co_filename, frame.f_lineno)


def program_line() -> str:
    """Return the innermost line that is neither ringleader's nor that of an installed library."""
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    for frame, line in traceback.walk_stack(calling_frame()):
        ours = frame.f_globals.get("__name__", "").startswith("ringleader.")
        if not (ours or frame.f_code.co_filename.startswith((*installed, "<frozen"))):
            return _site(frame.f_code.co_filename, line)
    return calling_line()


@functools.lru_cache(maxsize=4096)
def _site(file: str, line: int) -> str:
    # A file's name may hold bytes that are not text, which protobuf would refuse.
    return f"{file}:{line}".encode(errors="backslashreplace").decode()
