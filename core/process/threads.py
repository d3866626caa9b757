"""Blocking calls on daemon threads.

`ThreadPoolExecutor` will not do: Python joins its threads before it runs exit handlers, and those
are where groups and workers close.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ringleader.core.process import locks

T = TypeVar("T")


def started_future() -> Future[Any]:
    """Return a future that cannot be cancelled: other ranks are counting on its call."""
    future: Future[Any] = locks.Future()
    future.set_running_or_notify_cancel()
    return future


def in_background(call: Callable[[], T]) -> Future[T]:
    """Make one call on a thread of its own."""
    calls = CallQueue("ringleader-call")
    future = calls.submit(call)
    calls.close(wait=False)
    return future


class CallQueue:
    """Makes calls in order. Its thread starts at once, since Python starts none during exit."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Queue a call. The queue must not have been closed."""
        future: Future[T] = started_future()
        self._calls.put((call, future))
        return future

    def close(self, *, wait: bool = True) -> None:
        """End the thread once the queued calls are done."""
        self._calls.put(None)
        if wait and self._thread is not threading.current_thread():
            self._thread.join()

    def _work(self) -> None:
        while entry := self._calls.get():
            self._run(*entry)
            del entry  # Or an idle queue would keep the last call's arrays alive.

    def _run(self, call: Callable[[], T], future: Future[T]) -> None:
        try:
            result = call()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
