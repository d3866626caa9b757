"""One submitted op, from its submission to its end."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, RingleaderError
from ringleader.proto.worker_pb2 import Op
from ringleader.runtime.execution import located

FOREVER = Deadline(None)
_ids = itertools.count(1)


class Generation:
    """The ops that one executor submits between two failures or cancellations."""

    def __init__(self) -> None:
        self.number = next(_ids)
        # Once set, ops of this generation that have not started end with it.
        self.error: RingleaderError | None = None
        # The first of its ops to fail, other than by being cancelled.
        self.failure: RingleaderError | None = None


class Owner(Protocol):
    """What an op and its stream need of the `Scheduler` that queued the op."""

    asynchronous: bool
    lock: threading.RLock
    generation: Generation
    # The stored failure, and whether the program has been told of it.
    error: RingleaderError | None
    reported: bool

    def finish(self, operations: Sequence[Operation]) -> None:
        """Record that ops have ended. Each has its `error` set if it failed."""

    def wait_for(self, condition: Callable[[], bool], deadline: Deadline) -> bool:
        """Wait until an op's end makes `condition` true, and return whether it did in time."""


# Executors with a stored failure, which must outlive its thread for `Context.wait` to report.
failed_owners: set[Owner] = set()


def reported(error: RingleaderError) -> RingleaderError:
    """Note that a failure is about to be raised to the program, and return it.

    An op that uses a failed output fails with the same error object, perhaps on another executor.
    """
    for owner in failed_owners.copy():
        if owner.error is error:
            owner.reported = True
    return error


class Stream(Protocol):
    """Runs ops in the order given, and reports each to its scheduler's `finish`."""

    def enqueue(self, operation: Operation) -> None:
        """Take an op unless it is `queued`. The scheduler's lock is held, so it must not block."""

    def halt(self, generation: Generation) -> None:
        """Drop the ops of a generation that have not started."""


class Operation:
    """A pending op keeps alive its scheduler and the values in `holds`."""

    # Class-level defaults keep `__init__` fast.
    queued = done = False
    error: RingleaderError | None = None
    on_done: Sequence[Callable[[Operation], None]] = ()
    # Ops of other streams that must end first.
    blockers: Sequence[Operation] = ()
    # Like `blockers`, but their failure does not fail this op.
    follows: Sequence[Operation] = ()
    # Those of `follows` that write its variables. Their `uncleared` failure fails this op.
    relies_on: Sequence[Operation] = ()
    holds: Sequence[object] = ()
    # Bytes that the client holds only until the op has run.
    queued_bytes = 0
    # If they depend on data, the outputs' shapes once the op has run.
    shapes: Sequence[tuple[int, ...]] = ()
    # The op failed or was dropped, and its executor's error has not been cleared since.
    uncleared = False
    # If a failure leaves its output equal to its first input: the op that made that input.
    replaces: Operation | None = None

    # For a worker: a message that like ops share, each input's handle or 0, and each 0's value.
    template: Op | None = None
    inputs: Sequence[int] = ()
    constants: Sequence[Any] = ()
    # For this process: a function that does the op.
    work: Callable[[], None] | None = None

    def __init__(self, name: str, device: str, scheduler: Owner, stream: Stream, site: str) -> None:
        self.id = next(_ids)
        self.name = name
        self.device = device
        self.site = site
        self.scheduler: Owner | None = scheduler
        self.stream: Stream | None = stream
        self.generation = scheduler.generation

    @property
    def succeeded(self) -> bool:
        """Whether the op has ended without an error."""
        return self.done and not self.error

    @property
    def doomed(self) -> bool:
        """Whether the op has failed, or will be dropped unless it has started."""
        return bool(self.error if self.done else self.generation.error)

    def clear_error(self) -> None:
        """Note that the executor accepts ops again. A failed write becomes one that did nothing."""
        if self.replaces and not self.replaces.error:
            self.error = None
        self.uncleared, self.replaces = False, None

    def locate(self, error: BaseException) -> RingleaderError:
        """Return `error` as this op's own failure."""
        return located(error, self.name, self.device, self.site)

    def wait(self, deadline: Deadline = FOREVER) -> None:
        """Wait for the op to end, and raise its error if it has one."""
        self.join(deadline)
        if error := self.error:
            # One failure may reach several tasks, and the executor stores the first report of it.
            if (first := self.generation.failure) and type(first) is type(error):
                reported(first)
            raise reported(error).reworded()

    def join(self, deadline: Deadline = FOREVER) -> None:
        """Wait for the op to succeed or fail."""
        if (scheduler := self.scheduler) and not scheduler.wait_for(lambda: self.done, deadline):
            raise self.overdue(deadline)

    def overdue(self, deadline: Deadline) -> DeadlineExceededError:
        """Return the error for a wait that gave up on this op."""
        return DeadlineExceededError(
            f"after {deadline}, still waiting for {self.name} on {self.device}, "
            f"submitted at {self.site}; nothing was cancelled"
        )

    def is_held(self, wake: Callable[[Operation], None]) -> bool:
        """Whether the op must wait for a blocker, whose end will then call `wake`."""
        if not (self.blockers or self.follows) or self.generation.error:
            return False
        return any(blocker.watch(wake) for blocker in (*self.blockers, *self.follows))

    def inherited_error(self) -> RingleaderError | None:
        """Return the reason, if there is one, that an op which is no longer held must not run."""
        for blocker in self.blockers:
            if blocker.error:
                return blocker.error
        for write in self.relies_on:
            if write.uncleared:
                return write.error
        return self.generation.error

    def watch(self, callback: Callable[[Operation], None]) -> bool:
        """Have `callback` called when the op ends, or return False if it already has."""
        if scheduler := self.scheduler:
            with scheduler.lock:
                if not self.done:
                    if callback not in self.on_done:
                        self.on_done = [*self.on_done, callback]
                    return True
        return False
