"""Futures for the engine's requests."""

import concurrent.futures
import functools
import itertools
import math
import threading
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeAlias

from ringleader.collective.calls.callbacks import Callbacks
from ringleader.collective.calls.failures import Failures
from ringleader.collective.engine.lanes import Outcome, Request, RequestKind
from ringleader.core.errors import CancelledError
from ringleader.core.process import locks

# A result, or else an error.
Ending: TypeAlias = tuple[Any, BaseException | None]

_DONE = int(Outcome.DONE)
_changing_state = threading.RLock()
_numbers = itertools.count()


class Source(Protocol):
    """What a future needs of the endpoint that made it."""

    callbacks: Callbacks
    failures: Failures

    @property
    def is_callback_thread(self) -> bool:
        """Whether the caller is the thread that settles futures."""

    def explain(self, request: Request) -> BaseException:
        """Return the error of a request that did not succeed."""

    def ignore_failure(self, request: Request) -> None:
        """Note that a request's failure need not be reported."""

    def watch(self, request: Request, settle: Callable[[], None]) -> None:
        """Have `settle` called when the request has ended."""


class RequestFuture(locks.Future[Any]):
    """A future that asks its request, and advances it while it waits.

    An ordinary future's lock, and the thread that would set its result, cost more than a small
    call. So this one gets an ordinary future's state only when something looks for it, as
    `add_done_callback` and `concurrent.futures.wait` do.
    """

    _is_cancelling = _is_ordinary = _is_settled = False
    # The program knows that the call has ended.
    _is_seen = False
    _ending: Ending | None = None

    def __init__(
        self, source: Source, request: Request, finish: Callable[[Any], Any] | None
    ) -> None:
        self._source = source
        self._request = request
        self._finish = finish
        self._number = next(_numbers)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the call, and return its result or raise its error."""
        request = self._request
        is_simple = self._finish is None and timeout is None and not self._is_ordinary
        if is_simple and request.wait(math.inf) == _DONE:
            self._is_seen = True
            return request.result()
        value, error = self._read(timeout)
        if error is None:
            return value
        try:
            raise error
        finally:
            del self, error  # Or the traceback and the future would keep each other alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the call, and return its error if it has one."""
        return self._read(timeout)[1]

    def hand_over(self) -> Ending:
        """Wait for the call, on behalf of another future that will report how it ended."""
        if (ending := self._wait_until_settled(None))[1] is not None:
            self._source.failures.forget(self._call)
        return ending

    def done(self) -> bool:
        """Whether the call has ended."""
        if not (outcome := self._request.poll()) or (self._is_ordinary and not super().done()):
            return False
        if outcome == Outcome.LINK_CLOSED:
            self._wait(0)  # The program now counts on a receive that its endpoint would ignore.
        self._is_seen = True
        return True

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """Have `fn` called once the call has ended, and after the callbacks of earlier calls."""
        callback = functools.partial(self._call_back, fn)
        # With its result comes its callback, so whoever waits for the one seldom misses the other.
        if not self._is_seen:
            self._take_ordinary_state()
        if not self._source.callbacks.defer(self._number, self._request, callback):
            callback()

    def running(self) -> bool:
        """Whether the call has yet to end."""
        return not self.done()

    def cancel(self) -> bool:
        """Cancel a receive that has met no message. Other ranks are counting on any other call."""
        if not self._request.outcome:
            self._is_cancelling = True
            if self._request.cancel() and self._is_ordinary:
                self._settle()
                self._source.callbacks.run_one(self._number)
        # A receive that nobody wants any longer may have lost its sender first.
        if self._request.outcome > _DONE and self._request.purpose == RequestKind.RECEIVING:
            self._source.ignore_failure(self._request)
        return self.cancelled()

    def cancelled(self) -> bool:
        """Whether `cancel` succeeded."""
        return self._is_cancelling and self._request.outcome == Outcome.CANCELLED

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            self._become_ordinary()
        return object.__getattribute__(self, name)

    @property
    def _call(self) -> object:
        """What stands for the call among the failures. Unlike the request, it holds no arrays."""
        return self._request.entry or self

    def _take_ordinary_state(self) -> bool:
        with _changing_state:
            if self._is_ordinary:
                return False
            vars(self).update(vars(locks.Future()), _is_ordinary=True)
            return True

    def _become_ordinary(self) -> None:
        if self._take_ordinary_state():
            self._source.watch(self._request, self._settle)

    def _call_back(self, fn: Callable[[Any], object]) -> None:
        self._take_ordinary_state()
        self._settle()
        super().add_done_callback(fn)  # It calls `fn` at once, and logs what that raises.

    def _read(self, timeout: float | None) -> Ending:
        if (error := (ending := self._wait_until_settled(timeout))[1]) is not None:
            self._source.failures.forget(self._call)
            self._source.failures.tell(error)
        self._is_seen = True
        return ending

    def _wait_until_settled(self, timeout: float | None) -> Ending:
        """Once this has returned, `concurrent.futures.wait` must agree that the call is done."""
        ending = self._wait(timeout)
        if self._is_ordinary:
            if self._source.is_callback_thread:
                self._settle()
            super().exception()
        return ending

    def _wait(self, timeout: float | None) -> Ending:
        if self._ending is None:
            request = self._request
            if not (outcome := request.wait(math.inf if timeout is None else max(timeout, 0))):
                raise TimeoutError
            if self.cancelled():
                raise concurrent.futures.CancelledError
            ending: Ending
            try:
                if outcome != _DONE:
                    ending = None, self._source.explain(request)
                else:
                    ending = (self._finish or _same)(request.result()), None
            except Exception as error:
                ending = None, error
            if ending[1] is not None and outcome != Outcome.CANCELLED:
                self._source.failures.note(self._call, ending[1])
            # If two threads get here at once, both must give the same answer.
            self._ending = self._ending or ending
        return self._ending

    def _settle(self) -> None:
        """Give the ordinary future its result. It has no callbacks of its own to run."""
        ending = None if self.cancelled() else self._wait(0)
        with _changing_state:
            if self._is_settled:
                return
            self._is_settled = True
            if ending is None:
                super().cancel()
                self.set_running_or_notify_cancel()
            elif ending[1] is None:
                self.set_result(ending[0])
            else:
                self.set_exception(ending[1])


class CompoundFuture(locks.Future[Any]):
    """The future of a call that takes several steps. Other ranks are counting on it.

    An error of the type `called_off` is the program's own doing, and need not be read.
    """

    def __init__(self, failures: Failures, called_off: type[Exception] = CancelledError) -> None:
        super().__init__()
        self._failures, self._called_off = failures, called_off
        self.set_running_or_notify_cancel()

    def following(self, steps: concurrent.futures.Future[Any]) -> Self:
        """Have it end as another future does."""

        def end(_: object) -> None:
            error = steps.exception()
            self.end(None if error else steps.result(), error)

        steps.add_done_callback(end)
        return self

    def end(self, value: Any, error: BaseException | None) -> None:
        """Give it its result, or else its error."""
        if error is None:
            return self.set_result(value)
        if not isinstance(error, self._called_off):
            self._failures.note(self, error)
        return self.set_exception(error)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the call, and return its result or raise its error."""
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the call, and return its error if it has one."""
        if (error := super().exception(timeout)) is not None:
            self._failures.forget(self)
            self._failures.tell(error)
        return error


def _same(result: Any) -> Any:
    return result
