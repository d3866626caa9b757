"""A condition and a future that are safe to interrupt with Ctrl-C.

Python raises KeyboardInterrupt between bytecodes, or from a call that is blocked. The standard
classes take their lock in Python code, just outside the block that releases it, so an interrupt
can leave it held for ever or cause a RuntimeError. Here each change of owner is one call into C.
"""

# ruff: noqa: D102 (the standard library documents Future's methods)
import concurrent.futures
import contextlib
import logging
import operator
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ringleader.core.deadline import Deadline

T = TypeVar("T")

_DONE = ("finished", "cancelled")


class Condition:
    """The part of `threading.Condition` that we use. Its lock is reentrant."""

    # Properties, so that `with` calls the lock's own C methods.
    __enter__: Any = property(operator.attrgetter("_lock.__enter__"))
    __exit__: Any = property(operator.attrgetter("_lock.__exit__"))

    def __init__(self, lock: Any = None) -> None:
        self._lock = lock or threading.RLock()
        self._waiters: set[queue.SimpleQueue[bool]] = set()

    def notify_all(self) -> None:
        """Wake every thread that waits."""
        for waiter in tuple(self._waiters):
            waiter.put(True)
            self._waiters.discard(waiter)

    def wait(self, timeout: float | None = None) -> None:
        """Release the lock until `notify_all` or the timeout. It is held again on return."""
        self._waiters.add(waiter := queue.SimpleQueue[bool]())
        # `extend` makes the calls and counts them in C, so no interrupt can fall between the two.
        released: list[object] = []
        retaken: list[object] = []
        interrupt = None
        try:
            with contextlib.suppress(RuntimeError):  # Raised once every level is released.
                released.extend(iter(self._lock.release, True))
            with contextlib.suppress(queue.Empty):
                waiter.get(timeout=timeout and max(timeout, 0))
        finally:
            while released and not retaken:
                try:
                    retaken.extend(map(operator.call, [self._lock.acquire] * len(released)))
                except BaseException as error:  # The caller's `with` needs the lock back first.
                    interrupt = error
            self._waiters.discard(waiter)
            if interrupt:
                raise interrupt

    def wait_for(self, predicate: Callable[[], T], timeout: float | None = None) -> T:
        """Wait until `predicate()` is true or the time is up, and return its last result."""
        if result := predicate():
            return result
        deadline = Deadline(timeout and max(timeout, 0))
        while not ((result := predicate()) or deadline.expired):
            self.wait(deadline.remaining)
        return result


class Future(concurrent.futures.Future[T]):
    """A standard future whose state is under our `Condition`.

    Every method of the base class takes an unsafe lock, so we keep the state ourselves. The base
    class is told only the outcome, which `wait` and `as_completed` read from it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._changed = Condition()
        self._phase = "pending"
        self._outcome: tuple[Any, BaseException | None] = None, None
        self._listeners: list[Callable[[Any], object]] = []

    def running(self) -> bool:
        return self._phase == "running"

    def cancelled(self) -> bool:
        return self._phase == "cancelled"

    def done(self) -> bool:
        with self._changed:
            return self._phase in _DONE

    def result(self, timeout: float | None = None) -> T:
        value, error = self._await_outcome(timeout)
        if error is None:
            return cast(T, value)
        try:
            raise error
        finally:
            del self, error  # Or the traceback and the future would keep each other alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return self._await_outcome(timeout)[1]

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        with self._changed:
            if self._phase not in _DONE:
                return self._listeners.append(fn)
        return self._run_callbacks([fn])

    def set_running_or_notify_cancel(self) -> bool:
        with self._changed:
            if self._phase == "pending":
                self._phase = "running"
            return self._phase == "running"

    def cancel(self) -> bool:
        with self._changed:
            if self._phase != "pending":
                return self._phase == "cancelled"
            self._changed.notify_all()  # First, in case of an interrupt. Waiters need the lock.
            self._phase = "cancelled"
            super().cancel()
            super().set_running_or_notify_cancel()
        self._run_callbacks(self._listeners)
        return True

    def set_result(self, result: T) -> None:
        self._set_outcome(result, None)

    def set_exception(self, exception: BaseException | None) -> None:
        self._set_outcome(None, exception)

    def _set_outcome(self, value: Any, error: BaseException | None) -> None:
        with self._changed:
            if self._phase in _DONE:
                raise concurrent.futures.InvalidStateError(f"the future is {self._phase}")
            self._changed.notify_all()
            self._outcome, self._phase = (value, error), "finished"
            super().set_result(value) if error is None else super().set_exception(error)
        self._run_callbacks(self._listeners)

    def _await_outcome(self, timeout: float | None) -> tuple[Any, BaseException | None]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._phase in _DONE, timeout):
                raise TimeoutError
        if self._phase == "cancelled":
            raise concurrent.futures.CancelledError
        return self._outcome

    def _run_callbacks(self, callbacks: list[Callable[[Any], object]]) -> None:
        for callback in callbacks:
            try:
                callback(self)
            except Exception:
                logging.getLogger("concurrent.futures").exception("a future's callback failed")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._phase}>"
