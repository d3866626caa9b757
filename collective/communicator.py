"""The life of one collective call: its number, its signature check, its deadline, its failure.

A call ends in one of three ways. It succeeds. Or every rank learns in the opening that it cannot
run, raises, and is ready for the next. Or the ranks are left out of step, and the group breaks.
"""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ringleader.cluster import forking, loop
from ringleader.collective import signature as signatures
from ringleader.collective.algorithms import opening
from ringleader.collective.algorithms.choice import Chooser
from ringleader.collective.algorithms.steps import Buffer, Steps
from ringleader.collective.mesh import Lane, Mesh
from ringleader.collective.native_core import native
from ringleader.collective.recorder import Entry
from ringleader.collective.reduction import Reduction
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    AbortedError,
    FailedPreconditionError,
    RingleaderError,
    translate,
)

if TYPE_CHECKING:
    from ringleader.collective._native import Arena, Shortcut

T = TypeVar("T")


def _never(*arguments: object) -> None:
    return None


class Declined(Exception):
    """Carries an error that every rank is raising at the same point, so they are still in step."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Communicator:
    """One member of a group. Calls from several threads take turns."""

    # Set by `assembly`, once the members' hosts are known.
    choose: Chooser

    def __init__(self, mesh: Mesh, timeout: float, ordered: bool) -> None:
        self.mesh = mesh
        self.rank = mesh.rank
        self.size = len(mesh.peers)
        self.timeout = timeout
        self.ordered = ordered
        # The number of the latest call that succeeded in Python.
        self.last_success = 0
        self.arena: Arena | None = None
        # A small all-reduce takes less time than checking its arguments in Python. This repeats
        # one in C, given `x, op, out, timeout`, or returns None having done nothing.
        self.reduce_again: Callable[[Any, Any, Any, Any], Array | None] = _never
        self._shortcut: Shortcut | None = None
        self._wire = mesh.new_wire(Lane.COLLECTIVE)
        self._turn: Any = threading.RLock()
        self._closed = False
        # Of the call in progress. There is no signature until it has opened.
        self._deadline = Deadline(timeout)
        self._entry = Entry("", None, b"", 0.0)
        mesh.logbook.awaited = self._laggards
        forking.in_child[self] = Communicator._disable_shortcut

    def perform(self, operation: Callable[..., T], *arguments: Any, timeout: float | None) -> T:
        """Make the next call. `operation` gets this communicator, and begins with `open`."""
        if forking.is_child:
            forking.refuse_child()
        if self._turn._is_owned():
            raise FailedPreconditionError("a signal handler cannot make a call during another")
        with self._turn:
            self._begin()
            try:
                result = self._attempt(operation, arguments, timeout)
            except BaseException as error:
                self._settle(error)
            self._entry.ended = time.monotonic()
            self.last_success = self.mesh.calls
            return result

    def open(self, signature: bytes, payload: Buffer = b"") -> list[Buffer]:
        """Check that every rank is making this call, and return their payloads."""
        self._entry.signature = signature
        payloads = self._exchange(signature, payload)
        if payloads is None:
            raise Declined(self._compare(signature))
        return payloads

    def run(self, steps: Steps[T]) -> T:
        """Move the bytes of an algorithm, after `open`."""
        return self._wire.run(steps, self._deadline)

    def disagree(self, everyones: list[bytes]) -> NoReturn:
        """Raise a mismatch that the opening's payloads showed, as every rank is now doing."""
        raise Declined(signatures.disagreement(self.mesh.calls, everyones, self.mesh.describe))

    def reduce_in_arena(self, signature: bytes, kernel: int, x: Array, out: Array) -> None:
        """Open the call and all-reduce packed arrays, in one native call."""
        assert self.arena is not None
        self._entry.signature = signature
        timeout = self._deadline.remaining
        if not self.arena.all_reduce(self.mesh.calls, signature, timeout, kernel, x, out):
            raise Declined(self._compare(signature))

    def use_arena(self, arena: "Arena") -> None:
        """Open every later call through memory that the whole group shares."""
        self.mesh.interrupts.append(arena.interrupt)
        self.arena = arena
        self._shortcut = native.Shortcut(
            arena, self._turn, self.mesh, self.timeout, self._on_trouble
        )
        self.reduce_again = self._shortcut.all_reduce
        self.mesh.logbook.native = self._shortcut.latest_calls

    def remember(self, signature: bytes, reduction: Reduction, x: Array) -> None:
        """Let `reduce_again` repeat an all-reduce that has just passed its checks."""
        if self._shortcut is not None and reduction.kernel is not None:
            self._shortcut.remember(x, reduction.op, signature, reduction.kernel)

    def expire(self, deadline: Deadline) -> None:
        """Break the group because a queued call ran out of time. Any thread may call it."""
        self.mesh.expire(deadline, self._laggards(), self.mesh.calls)

    def close(self) -> None:
        """Leave the group, cutting short any call in progress."""
        # If this thread has the turn, a signal handler has interrupted its call.
        if self._turn._is_owned() or not self._turn.acquire(blocking=False):
            self.mesh.abort("closed the group in the middle of a call")
            self._turn.acquire()
        try:
            if not self._closed:
                self._closed, self.arena = True, None
                self._disable_shortcut()
                self.mesh.logbook.close()
                loop.run(self.mesh.close())
        finally:
            self._turn.release()

    def _disable_shortcut(self) -> None:
        self._shortcut, self.reduce_again = None, _never

    def _begin(self) -> None:
        if self._closed:
            raise FailedPreconditionError("the group is closed")
        self.mesh.calls += 1
        if self.mesh.calls > self.mesh.last_call:
            raise self.mesh.refusal()
        self._entry = self.mesh.logbook.begin(self.mesh.calls, time.monotonic())

    def _attempt(
        self, operation: Callable[..., T], arguments: tuple[Any, ...], timeout: float | None
    ) -> T:
        try:
            self._deadline = Deadline(self.timeout if timeout is None else timeout)
        except RingleaderError as error:
            self._deadline = Deadline(self.timeout)
            self._decline(error)
        try:
            return operation(self, *arguments)
        except Exception as error:
            if self._entry.signature:
                raise
            self._decline(error)

    def _decline(self, error: Exception) -> NoReturn:
        """Take this call's number without making it, so that the others do not wait in vain."""
        cause = translate(error)
        self._entry.signature = b"a call that failed here"
        try:
            self._exchange(signatures.DECLINING, b"")
            self._compare(signatures.excuse(cause))
        except Exception as trouble:
            self._break(trouble)
        raise Declined(cause.with_traceback(error.__traceback__))

    def _exchange(self, signature: bytes, payload: Buffer) -> list[Any] | None:
        number = self.mesh.calls
        if self.arena is not None:
            return self.arena.exchange(number, signature, self._deadline.remaining, payload)
        return self.run(opening.open_call(self.rank, self.size, number, signature, payload))

    def _compare(self, signature: bytes) -> RingleaderError:
        everyones = self._exchange(signatures.COMPARING, signature)
        if everyones is None:
            raise AbortedError(f"the ranks have lost count of their calls at {self.mesh.calls}")
        return signatures.disagreement(self.mesh.calls, everyones, self.mesh.describe)

    def _on_trouble(
        self, signature: bytes, timeout: float, began: float, error: BaseException | None
    ) -> NoReturn:
        self._entry = self.mesh.logbook.begin(self.mesh.calls, began)
        self._entry.signature, self._deadline = signature, Deadline(timeout)
        try:
            raise error or Declined(self._compare(signature))
        except BaseException as trouble:
            self._settle(trouble)

    def _settle(self, error: BaseException) -> NoReturn:
        try:
            if isinstance(error, Declined):
                raise error.error from None
            if isinstance(error, Exception):
                cause = self._break(error)
                raise cause.reworded(f"{self._call()} failed: {cause}") from None
            raise error
        except BaseException as outcome:
            self._entry.end(outcome)
            if not isinstance(outcome, Exception):
                call = self._call().removesuffix(",")
                self.mesh.abort(f"was interrupted by {type(outcome).__name__} in {call}")
            raise

    def _break(self, error: Exception) -> RingleaderError:
        """Break the group, and return the root cause."""
        if self.mesh.calls > self.mesh.last_call:
            return self.mesh.refusal()
        return self.mesh.blame(error, self._deadline, self._laggards(), self.mesh.calls)

    def _laggards(self) -> list[int]:
        arena, awaited = self.arena, self._wire.waiting_for
        if awaited or arena is None:
            return awaited
        return [rank for rank in range(self.size) if not arena.has_arrived(rank)]

    def _call(self) -> str:
        if self.mesh.calls == 0:
            return "forming the group"
        return f"call {self.mesh.calls}, {signatures.show(self._entry.signature)},"
