"""Runs the callbacks of one lane's futures in the order of their calls."""

import collections
import threading
from collections.abc import Callable
from typing import NamedTuple

from ringleader.collective.engine.lanes import Request


class _Waiting(NamedTuple):
    request: Request
    callbacks: collections.deque[Callable[[], None]]


class Callbacks:
    """A call that has not ended holds up no other's callbacks, since a receive may never end."""

    def __init__(self) -> None:
        # By the number of the call, which stays until its last callback has returned.
        self._waiting: dict[int, _Waiting] = {}
        self._lock = threading.RLock()

    def defer(self, number: int, request: Request, callback: Callable[[], None]) -> bool:
        """Keep a callback for `run`, or return False if its turn has come already."""
        with self._lock:
            is_early = request.watch() or any(
                other <= number and waiting.request.outcome
                for other, waiting in self._waiting.items()
            )
            if is_early:
                own = self._waiting.setdefault(number, _Waiting(request, collections.deque()))
                own.callbacks.append(callback)
            return is_early

    def run(self) -> None:
        """Run every callback whose call has ended. The lane's callback thread calls this."""
        while ended := self._ended():
            for number in ended:
                self.run_one(number)

    def run_one(self, number: int) -> None:
        """Run one call's callbacks now."""
        while callback := self._next(number):
            callback()

    def _ended(self) -> list[int]:
        with self._lock:
            # Latest first, so that a call that ends meanwhile is not seen without those before it.
            latest_first = sorted(self._waiting, reverse=True)
            return [n for n in latest_first if self._waiting[n].request.outcome][::-1]

    def _next(self, number: int) -> Callable[[], None] | None:
        with self._lock:
            if (waiting := self._waiting.get(number)) and waiting.callbacks:
                return waiting.callbacks.popleft()
            self._waiting.pop(number, None)
            return None
