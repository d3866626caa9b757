"""Runs the callbacks of one lane's futures in the order of their calls."""

import bisect
import collections
import heapq
import itertools
import threading
from collections.abc import Callable
from typing import NamedTuple

from ringleader.collective.engine.lanes import Request


class _Call(NamedTuple):
    request: Request
    callbacks: collections.deque[Callable[[], None]]


class Callbacks:
    """A call that has not ended holds up no other's callbacks, since a receive may never end."""

    def __init__(self) -> None:
        # By the number of the call. Each stays until its last callback has returned.
        self._calls: dict[int, _Call] = {}
        self._sorted: list[int] = []
        # The numbers of the calls whose end the lane has yet to report, and a heap of the rest.
        self._unreported: dict[Request, int] = {}
        self._ended: list[int] = []
        self._lock = threading.RLock()

    def defer(self, number: int, request: Request, callback: Callable[[], None]) -> bool:
        """Keep a callback for `run`, or return False if its turn has come already."""
        with self._lock:
            if number not in self._calls:
                if request.watch():
                    self._unreported[request] = number
                elif self._is_behind(number):
                    heapq.heappush(self._ended, number)
                else:
                    return False
                self._calls[number] = _Call(request, collections.deque())
                bisect.insort(self._sorted, number)
            self._calls[number].callbacks.append(callback)
            return True

    def run(self, reported: Request) -> None:
        """Run the callbacks whose turn has come, now that the lane has reported a call's end."""
        with self._lock:
            if reported in self._unreported:
                heapq.heappush(self._ended, self._unreported.pop(reported))
        while (number := self._next_call()) is not None:
            self.run_one(number)

    def run_one(self, number: int) -> None:
        """Run one call's callbacks now."""
        while callback := self._next_callback(number):
            callback()

    def _is_behind(self, number: int) -> bool:
        """Whether an earlier call has ended, and its callbacks have not."""
        earlier = itertools.takewhile(number.__gt__, self._sorted)
        return any(self._calls[other].request.outcome for other in earlier)

    def _next_call(self) -> int | None:
        with self._lock:
            is_due = self._ended and not self._is_behind(self._ended[0])
            return heapq.heappop(self._ended) if is_due else None

    def _next_callback(self, number: int) -> Callable[[], None] | None:
        with self._lock:
            if (call := self._calls.get(number)) and call.callbacks:
                return call.callbacks.popleft()
            if self._calls.pop(number, None):
                del self._sorted[bisect.bisect_left(self._sorted, number)]
            return None
