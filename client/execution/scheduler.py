"""Scheduler: an executor's waiting, stored error, cancelling and in-flight limit.

It hands each op to a stream, which runs it here (`LocalStream`) or on a worker (`RemoteStream`).
"""

import threading
import time
import weakref
from collections.abc import Callable, Sequence

from ringleader.client.execution.local_stream import LocalStream
from ringleader.client.execution.operation import (
    FOREVER,
    Generation,
    Operation,
    Stream,
    failed_owners,
    reported,
)
from ringleader.client.execution.remote_resources import RemoteResources
from ringleader.cluster.rpc import forking
from ringleader.core.deadline import Deadline
from ringleader.core.errors import CancelledError, RingleaderError
from ringleader.core.process import locks

# A program can make data faster than a network takes it, so queued uploads are bounded too.
MAX_QUEUED_BYTES = 256 << 20


class _Deferred(threading.local):
    operations: list[Operation] | None = None


_deferred = _Deferred()


class defer_waits:
    """Have a sync executor wait for a block's ops only at its end, or without `wait` never.

    It is a class because `contextmanager` would add a microsecond to each use.
    """

    def __init__(self, *, wait: bool = True) -> None:
        self._wait = wait

    def __enter__(self) -> None:
        self._outer, _deferred.operations = _deferred.operations, []

    def __exit__(self, kind: object, *exception: object) -> None:
        started, _deferred.operations = _deferred.operations, self._outer
        if started and self._wait and kind is None:
            if self._outer is None:
                _await_all(started)
            else:
                self._outer.extend(started)


def _await_all(operations: Sequence[Operation]) -> None:
    """Wait for every op, and then raise the first failure."""
    for operation in operations:
        operation.join()
    for operation in operations:
        operation.wait()


class Scheduler:
    """One executor's ops, over all its streams."""

    def __init__(self, asynchronous: bool, max_in_flight: int) -> None:
        self.asynchronous = asynchronous
        self.lock = threading.RLock()
        self.generation = Generation()
        self.error: RingleaderError | None = None
        self.reported, self.failed_at = False, 0.0
        self.local = LocalStream()
        self.remote = RemoteResources()
        self._changed = locks.Condition(self.lock)
        self._max_in_flight = max_in_flight or float("inf")
        self._pending: dict[int, Operation] = {}
        self._uncleared: list[Operation] = []
        self._queued_bytes = 0
        self._made_in_child = forking.is_child
        weakref.finalize(self, self.remote.give_back).atexit = False

    def submit(self, operations: Sequence[Operation]) -> None:
        """Queue all of the ops or none. In sync mode, wait for them."""
        with self.lock:
            if self.error:
                raise reported(self.error).reworded(
                    f"{self.error}\nThat earlier failure has stopped this executor: "
                    "call ctx.wait() or executor.clear_error() to go on."
                )
            try:
                self._queue(operations)
            except BaseException:
                # Ctrl-C. An op that was left half queued would be waited for for ever.
                self._queue(operations)
                raise
        if self.asynchronous:
            if self._is_full():
                self.wait_for(lambda: self.error is not None or not self._is_full(), FOREVER)
        elif _deferred.operations is not None:
            _deferred.operations.extend(operations)
        else:
            _await_all(operations)

    def fail_inline(self, operation: Operation, error: Exception) -> None:
        """Record the failure of a local op that ran on the calling thread, without a queue."""
        operation.error = operation.locate(error)
        self.finish([operation])
        if not self.asynchronous:
            raise operation.error.reworded() from None

    def finish(self, operations: Sequence[Operation]) -> None:
        """Record that ops have ended. Each has its `error` set if it failed."""
        with self.lock:
            for operation in operations:
                if operation.error and self.asynchronous:
                    self._note_failure(operation, operation.error)
                else:
                    operation.replaces = None
                self._pending.pop(operation.id, None)
                self._queued_bytes -= operation.queued_bytes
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

    def wait(
        self, deadline: Deadline = FOREVER, only: list[Operation] | None = None
    ) -> RingleaderError | None:
        """Wait for the pending ops to end, or for the executor to fail. Return its error."""
        remaining, generation = (self.pending() if only is None else only)[::-1], self.generation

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
                failed_owners.discard(self)
                uncleared, self._uncleared = self._uncleared, []
                for operation in uncleared:
                    operation.clear_error()

    def cancel(self) -> None:
        """Drop every op that has not started."""
        with self.lock:
            if not self.error:
                self._halt(CancelledError("the op was cancelled before it started"))
                self.generation = Generation()

    def _refuse_inherited(self) -> None:
        """In a forked child, no thread is left to finish the parent's ops."""
        if forking.is_child and not self._made_in_child:
            forking.refuse_child()

    def _queue(self, operations: Sequence[Operation]) -> None:
        """Idempotent, so that it can be run again after an interruption."""
        for operation in operations:
            assert operation.stream is not None
            if operation.id not in self._pending:
                operation.generation = self.generation
                self._queued_bytes += operation.queued_bytes
                self._pending[operation.id] = operation
            operation.stream.enqueue(operation)

    def _is_full(self) -> bool:
        return len(self._pending) >= self._max_in_flight or self._queued_bytes > MAX_QUEUED_BYTES

    def _note_failure(self, operation: Operation, error: RingleaderError) -> None:
        generation = operation.generation
        # Only a root cause is stored, not what follows from a failure or from `cancel`.
        if not (generation.failure or (generation.error and isinstance(error, CancelledError))):
            generation.failure = error
            if not self.error:
                self.reported = False
                self.error = self.generation.failure = error
                self.failed_at = time.monotonic()
                failed_owners.add(self)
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
