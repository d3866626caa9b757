"""Runs a group's asynchronous calls, one after another, on a thread that starts with the first."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ringleader.core.errors import FailedPreconditionError

T = TypeVar("T")


class CallQueue:
    """While `pending` is not empty, a blocking call must join the queue to keep its place."""

    def __init__(self) -> None:
        self.pending: set[concurrent.futures.Future[Any]] = set()
        self._pool = concurrent.futures.ThreadPoolExecutor(1, "ringleader-group")
        self._thread: threading.Thread | None = None

    @property
    def is_current_thread(self) -> bool:
        """Whether the caller is a future's callback, which runs on the queue's thread."""
        return threading.current_thread() is self._thread

    def submit(self, call: Callable[[], T]) -> concurrent.futures.Future[T]:
        """Queue a call."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        # The other ranks are counting on this call, so it cannot be cancelled.
        future.set_running_or_notify_cancel()
        self.pending.add(future)
        try:
            self._pool.submit(self._run, call, future)
        except RuntimeError:
            self.pending.discard(future)
            raise FailedPreconditionError("the group is closed") from None
        return future

    def close(self) -> None:
        """Wait for the queued calls, and end the thread."""
        self._pool.shutdown(wait=not self.is_current_thread)

    def _run(self, call: Callable[[], T], future: concurrent.futures.Future[T]) -> None:
        self._thread = threading.current_thread()
        try:
            try:
                result = call()
            finally:
                self.pending.discard(future)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
