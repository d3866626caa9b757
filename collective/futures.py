"""Futures for the engine's requests."""

import concurrent.futures
import math
import threading
from collections.abc import Callable
from typing import Any, Protocol

from ringleader.collective.engine.lanes import Outcome, Request
from ringleader.core import locks

_DONE = int(Outcome.DONE)
_changing_state = threading.RLock()


class Source(Protocol):
    """What a future needs of the endpoint that made it."""

    @property
    def is_callback_thread(self) -> bool:
        """Whether the caller is the thread that settles futures."""

    def explain(self, request: Request) -> BaseException:
        """Return the error of a request that did not succeed."""

    def watch(self, request: Request, settle: Callable[[], None]) -> None:
        """Have `settle` called when the request has ended."""


class RequestFuture(concurrent.futures.Future[Any]):
    """A future that asks its request, and advances it while it waits.

    An ordinary future's lock, and the thread that would set its result, cost more than a small
    call. So this one gets an ordinary future's state only when something looks for it, as
    `add_done_callback` and `concurrent.futures.wait` do.
    """

    _is_cancelling = _is_ordinary = _is_settled = False
    _ending: tuple[Any, BaseException | None] | None = None

    def __init__(
        self, source: Source, request: Request, finish: Callable[[Any], Any] | None
    ) -> None:
        self._source = source
        self._request = request
        self._finish = finish

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the call, and return its result or raise its error."""
        request = self._request
        is_simple = self._finish is None and timeout is None and not self._is_ordinary
        if is_simple and request.wait(math.inf) == _DONE:
            return request.result()
        value, error = self._wait_until_settled(timeout)
        if error is None:
            return value
        try:
            raise error
        finally:
            del self, error  # Or the traceback and the future would keep each other alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the call, and return its error if it has one."""
        return self._wait_until_settled(timeout)[1]

    def done(self) -> bool:
        """Whether the call has ended."""
        return bool(self._request.poll()) and (not self._is_ordinary or super().done())

    def running(self) -> bool:
        """Whether the call has yet to end."""
        return not self.done()

    def cancel(self) -> bool:
        """Cancel a receive that has met no message. Other ranks are counting on any other call."""
        if not self._request.outcome:
            self._is_cancelling = True
            if self._request.cancel() and self._is_ordinary:
                self._settle()
        return self.cancelled()

    def cancelled(self) -> bool:
        """Whether `cancel` succeeded."""
        return self._is_cancelling and self._request.outcome == Outcome.CANCELLED

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            self._become_ordinary()
        return object.__getattribute__(self, name)

    def _become_ordinary(self) -> None:
        with _changing_state:
            if self._is_ordinary:
                return
            vars(self).update(vars(locks.Future()), _is_ordinary=True)
        self._source.watch(self._request, self._settle)

    def _wait_until_settled(self, timeout: float | None) -> tuple[Any, BaseException | None]:
        """Once this has returned, `concurrent.futures.wait` must agree that the call is done."""
        ending = self._wait(timeout)
        if self._is_ordinary:
            if self._source.is_callback_thread:
                self._settle()
            super().exception()
        return ending

    def _wait(self, timeout: float | None) -> tuple[Any, BaseException | None]:
        if self._ending is None:
            request = self._request
            if not (outcome := request.wait(math.inf if timeout is None else max(timeout, 0))):
                raise TimeoutError
            if self.cancelled():
                raise concurrent.futures.CancelledError
            ending: tuple[Any, BaseException | None]
            try:
                if outcome != _DONE:
                    ending = None, self._source.explain(request)
                else:
                    ending = (self._finish or _same)(request.result()), None
            except Exception as error:
                ending = None, error
            # If two threads get here at once, both must give the same answer.
            self._ending = self._ending or ending
        return self._ending

    def _settle(self) -> None:
        """Give the ordinary future its result, and so run its callbacks."""
        with _changing_state:
            was_settled, self._is_settled = self._is_settled, True
        if was_settled:
            return
        if self.cancelled():
            super().cancel()
            self.set_running_or_notify_cancel()
        elif (ending := self._wait(0))[1] is None:
            self.set_result(ending[0])
        else:
            self.set_exception(ending[1])


def _same(result: Any) -> Any:
    return result
