"""Runs blocking Python calls, one after another, on a thread that starts with the first."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ringleader.cluster import forking, loop
from ringleader.core import locks
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError

T = TypeVar("T")


def started_future() -> Future[Any]:
    """Return a future that cannot be cancelled: other ranks are counting on its call."""
    future: Future[Any] = locks.Future()
    future.set_running_or_notify_cancel()
    return future


def enforce(deadline: Deadline, future: Future[Any], expire: Callable[[], object]) -> None:
    """Call `expire` if a future is not done in time."""

    def arm() -> None:
        later = asyncio.get_running_loop().call_later
        timer = later(deadline.remaining, lambda: future.done() or expire())
        future.add_done_callback(lambda _: loop.call_soon(timer.cancel))

    loop.call_soon(arm)


def in_background(call: Callable[[], T]) -> Future[T]:
    """Make one call on a thread of its own."""
    calls = CallQueue()
    future = calls.submit(call)
    calls.close(wait=False)
    return future


class CallQueue:
    """The thread is a daemon, so that at exit it is `close` that decides what is waited for."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._thread: threading.Thread | None = None

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Queue a call."""
        forking.refuse_child()
        future: Future[T] = started_future()
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the group is closed")
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._work, name="ringleader-group", daemon=True
                )
                self._thread.start()
            self._calls.put((call, future))
        return future

    def close(self, *, wait: bool = True) -> None:
        """End the thread once the queued calls are done."""
        with self._lock:
            self._closed = True
            self._calls.put(None)
        if wait and self._thread and self._thread is not threading.current_thread():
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
