"""Blocking calls on behalf of the event loop, which still work while the process is exiting.

`asyncio.to_thread` does not: Python shuts its pool down before it runs exit handlers.
"""

import asyncio
import concurrent.futures
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Errands:
    """Makes calls in order, on one thread that starts now."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Make a call, and wait for it."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._calls.put(functools.partial(_settle, future, lambda: function(*arguments)))
        return await asyncio.wrap_future(future)

    def close(self, last: Callable[[], object]) -> None:
        """Make one more call, and then end the thread. It does not wait."""
        self._calls.put(last)
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            call()


def _settle(future: concurrent.futures.Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
