"""A condition and a future that Ctrl-C cannot leave with the wrong owner.

The standard ones take and release their lock in Python, just outside the block that would undo it.
An interrupt there leaves the lock held for ever, or turns into a RuntimeError.
"""

import concurrent.futures
import contextlib
import operator
import threading
from typing import Any, TypeVar

T = TypeVar("T")


class Condition(threading.Condition):
    """Python raises an interrupt only between steps, so each change of owner is one step in C."""

    _waiters: Any
    _release_save: Any
    _acquire_restore: Any

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))

    def wait(self, timeout: float | None = None) -> bool:
        """See `threading.Condition.wait`."""
        waiter = threading.Lock()
        waiter.acquire()
        self._waiters.append(waiter)
        released: list[object] = []
        notified = False
        try:
            # This releases the lock and notes that it has, with no Python in between.
            released.extend(map(operator.call, [self._release_save]))
            notified = waiter.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            if released:
                self._acquire_restore(released[0])
            if not notified:
                with contextlib.suppress(ValueError):
                    self._waiters.remove(waiter)
        return notified


class Future(concurrent.futures.Future[T]):
    """A future with that condition."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = Condition()
