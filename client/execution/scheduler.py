"""The rules of an executor: waiting, the stored error, cancelling and the in-flight limit."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence

from ringleader.client.execution.local_stream import LocalStream
from ringleader.client.execution.operation import Generation, Operation, Stream, reported
from ringleader.client.execution.routes import Routes
from ringleader.cluster.rpc import forking
from ringleader.core import locks
from ringleader.core.deadline import Deadline
from ringleader.core.errors import CancelledError, RingleaderError

# A program can make data faster than a network takes it, so queued uploads are bounded too.
MAX_WEIGHT = 256 << 20

_FOREVER = Deadline(None)
# A failure must outlive its thread, for `Context.wait` to report.
_failed: set[Scheduler] = set()


class _Together(threading.local):
    operations: list[Operation] | None = None


_together = _Together()


class side_by_side:
    """Have a sync executor start all of a block's ops before it waits for any, if it is to.

    As a generator it would cost a microsecond.
    """

    def __init__(self, *, wait: bool = True) -> None:
        self._wait = wait

    def __enter__(self) -> None:
        self._outer, _together.operations = _together.operations, []

    def __exit__(self, kind: object, *exception: object) -> None:
        started, _together.operations = _together.operations, self._outer
        if started and self._wait and kind is None:
            if self._outer is None:
                _await_all(started)
            else:
                self._outer.extend(started)


def _await_all(operations: Sequence[Operation]) -> None:
    """Wait for every op, and then raise the first failure."""
    for operation in operations:
        operation.join(_FOREVER)
    for operation in operations:
        operation.wait(_FOREVER)


class Scheduler:
    """One executor's ops, over all its streams."""

    def __init__(self, asynchronous: bool, max_in_flight: int) -> None:
        self.asynchronous = asynchronous
        self.lock = threading.RLock()
        self.generation = Generation()
        self.error: RingleaderError | None = None
        self.failed_at = 0.0
        self.local = LocalStream()
        self.routes = Routes()
        self._changed = locks.Condition(self.lock)
        self._max_in_flight = max_in_flight or float("inf")
        self._pending: dict[int, Operation] = {}
        self._uncleared: list[Operation] = []
        self._weight = 0
        self._made_in_child = forking.is_child
        weakref.finalize(self, self.routes.give_back).atexit = False

    def submit(self, operations: Sequence[Operation]) -> None:
        """Queue all of the ops or none. In sync mode, wait for them."""
        with self.lock:
            if self.error:
                self._raise_stored()
            try:
                self._queue(operations)
            except BaseException:
                # Ctrl-C. An op that was left half queued would be waited for for ever.
                self._queue(operations)
                raise
        if self.asynchronous:
            if self._is_full():
                self.wait_for(lambda: self.error is not None or not self._is_full(), _FOREVER)
        elif _together.operations is not None:
            _together.operations.extend(operations)
        else:
            _await_all(operations)

    def fail_here(self, operation: Operation, error: Exception) -> None:
        """Record the failure of a local op that ran on the calling thread, without a queue."""
        operation.error = operation.locate(error)
        self.finish([operation])
        if not self.asynchronous:
            raise operation.error.reworded() from None

    def finish(self, operations: Iterable[Operation]) -> None:
        """Record that ops have ended. Each has its `error` set if it failed."""
        with self.lock:
            for operation in operations:
                if operation.error and self.asynchronous:
                    self._note_failure(operation, operation.error)
                else:
                    operation.replaces = None
                self._pending.pop(operation.id, None)
                self._weight -= operation.weight
                operation.done = True
                for callback in operation.on_done:
                    callback(operation)
                operation.scheduler = operation.stream = operation.work = operation.template = None
                operation.holds = operation.constants = operation.on_done = ()
                operation.blockers = operation.follows = operation.relies_on = ()
            self._changed.notify_all()

    def wait_for(self, condition: Callable[[], bool], deadline: Deadline) -> bool:
        """Wait until an op's end makes `condition` true, and return whether it did in time."""
        self._refuse_inherited()
        with self.lock:
            return self._changed.wait_for(condition, deadline.remaining)

    def pending(self) -> list[Operation]:
        """Return the ops that have not ended, oldest first."""
        self._refuse_inherited()
        with self.lock:
            return list(self._pending.values())

    def wait(self, operations: list[Operation], deadline: Deadline) -> RingleaderError | None:
        """Wait for ops of this executor to end, or for it to fail. Return its error."""
        remaining, generation = operations[::-1], self.generation

        def over() -> bool:
            while remaining and remaining[-1].done:
                remaining.pop()
            return not remaining or self.error is not None

        if not self.wait_for(over, deadline):
            raise remaining[-1].overdue(deadline)
        # Another waiter may have cleared the error already, but our ops failed all the same.
        return self.error or generation.failure

    def clear_error(self, error: RingleaderError | None = None) -> None:
        """Accept ops again. If `error` is given, do so only if that is still the stored one."""
        with self.lock:
            if self.error and error in (None, self.error):
                self.error, self.generation = None, Generation()
                _failed.discard(self)
                uncleared, self._uncleared = self._uncleared, []
                for operation in uncleared:
                    operation.clear_error()

    def cancel(self) -> None:
        """Drop every op that has not started."""
        with self.lock:
            if not self.error:
                self._halt(CancelledError("the op was cancelled before it started"))
                self.generation = Generation()

    def stop_outliving(self) -> None:
        """Let the scheduler go even if it has failed: its context is closed."""
        _failed.discard(self)

    def _refuse_inherited(self) -> None:
        """In a forked child, no thread is left to finish the parent's ops."""
        if forking.is_child and not self._made_in_child:
            forking.refuse_child()

    def _raise_stored(self) -> None:
        if error := self.error:
            raise reported(error).reworded(
                f"{error}\nThat earlier failure has stopped this executor: "
                "call ctx.wait() or executor.clear_error() to go on."
            )

    def _queue(self, operations: Sequence[Operation]) -> None:
        """It may be called again, from the start, wherever it was interrupted."""
        for operation in operations:
            assert operation.stream is not None
            if operation.id not in self._pending:
                operation.generation = self.generation
                self._weight += operation.weight
                self._pending[operation.id] = operation
            operation.stream.enqueue(operation)

    def _is_full(self) -> bool:
        return len(self._pending) >= self._max_in_flight or self._weight > MAX_WEIGHT

    def _note_failure(self, operation: Operation, error: RingleaderError) -> None:
        generation = operation.generation
        # Otherwise it follows from a failure that was stored, or from `cancel`.
        if not (generation.failure or (generation.error and isinstance(error, CancelledError))):
            generation.failure = error
            if not self.error:
                self.error = error
                self.generation.fail(error)
                self.failed_at = time.monotonic()
                _failed.add(self)
                self._halt(error)
        if self.error:
            operation.uncleared = True
            self._uncleared.append(operation)
        else:
            operation.clear_error()

    def _halt(self, error: RingleaderError) -> None:
        self.generation.error = error
        streams: set[Stream | None] = {operation.stream for operation in self._pending.values()}
        for stream in filter(None, streams):
            stream.halt(self.generation)
