"""Executor: the queue through which a thread's ops go."""

from ringleader.client.execution.operation import reported
from ringleader.client.execution.scheduler import Scheduler
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted


class Executor:
    """Runs ops in the order submitted on each task, while tasks run side by side.

    In "sync" mode a call returns when its op has finished, and raises if it failed. In "async"
    mode a call returns at once, unless `max_in_flight` ops are unfinished (0 means no limit).
    The first failure is then stored: ops that have not started are dropped, their outputs keep
    the error for good, and new ops raise it until it is cleared.
    """

    def __init__(self, mode: str = "async", *, max_in_flight: int = 8192) -> None:
        if type(max_in_flight) is not int or max_in_flight < 0:
            raise InvalidArgumentError(
                f"max_in_flight must be a whole number, 0 or more, not {quoted(max_in_flight)}"
            )
        self._scheduler = Scheduler(check_mode(mode) == "async", max_in_flight)

    @property
    def mode(self) -> str:
        """Either "async" or "sync"."""
        return "async" if self._scheduler.asynchronous else "sync"

    def wait(self, timeout: float | None = None) -> None:
        """Wait for every op submitted so far. Raise the stored error, and keep it."""
        if error := self._scheduler.wait(Deadline(timeout)):
            raise reported(error).reworded()

    def clear_error(self) -> None:
        """Accept new ops again. Dropped ops are not replayed."""
        self._scheduler.clear_error()

    def cancel(self) -> None:
        """Drop the ops that have not started. Their outputs raise CancelledError."""
        self._scheduler.cancel()

    def __repr__(self) -> str:
        return f"<Executor {self.mode}{', failed' if self._scheduler.error else ''}>"


def check_mode(mode: str) -> str:
    """Refuse anything but the two modes."""
    if mode not in ("async", "sync"):
        raise InvalidArgumentError(f"mode must be 'async' or 'sync', not {quoted(mode)}")
    return mode
