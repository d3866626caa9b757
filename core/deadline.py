"""Timeouts, checked once and then carried as a moment in time."""

import math
import numbers
import threading
import time

from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted


def seconds(timeout: object) -> float:
    """Check a user's timeout. None means no limit."""
    if timeout is None:
        return math.inf
    if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
        raise InvalidArgumentError(f"timeout must be 0 or more seconds, not {quoted(timeout)}")
    return float(timeout)


class Deadline:
    """The moment at which a wait gives up."""

    __slots__ = ("_end", "timeout")

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout if type(timeout) is float and timeout >= 0 else seconds(timeout)
        self._end = time.monotonic() + self.timeout

    @property
    def expired(self) -> bool:
        """Whether the moment has come."""
        return time.monotonic() >= self._end

    @property
    def remaining(self) -> float:
        """Seconds left, as a finite number that any lock will accept."""
        return min(max(self._end - time.monotonic(), 0.0), threading.TIMEOUT_MAX / 2)

    def __str__(self) -> str:
        return f"{self.timeout:g} s"
