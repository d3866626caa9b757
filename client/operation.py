"""One submitted op, from its submission to its end."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, RingleaderError
from ringleader.runtime.execution import located

if TYPE_CHECKING:
    from ringleader.client.scheduler import Scheduler

_ids = itertools.count(1)


class Generation:
    """The ops that one executor submits between two failures or cancellations."""

    def __init__(self) -> None:
        self.number = next(_ids)
        # Once set, ops of this generation that have not started end with it.
        self.error: RingleaderError | None = None
        # The first of its ops to fail, other than by being cancelled.
        self.failure: RingleaderError | None = None


class Stream(Protocol):
    """Runs ops in the order given, and reports each to its scheduler's `finish`."""

    def enqueue(self, operation: Operation) -> None:
        """Take an op unless it is `queued`. The scheduler's lock is held, so it must not block."""

    def halt(self, generation: Generation) -> None:
        """Drop the ops of a generation that have not started."""


class Operation:
    """While an op is pending it keeps its scheduler alive, and the values in `holds`."""

    __slots__ = (
        "attributes", "blockers", "device", "done", "error", "generation", "holds", "id",
        "inputs", "name", "on_done", "outputs", "queued", "scheduler", "site", "sizes",
        "stream", "trivial", "weight", "work",
    )  # fmt: skip

    def __init__(
        self, name: str, device: str, scheduler: Scheduler, stream: Stream, site: str
    ) -> None:
        self.id = next(_ids)
        self.name = name
        self.device = device
        self.site = site
        self.scheduler: Scheduler | None = scheduler
        self.stream: Stream | None = stream
        self.generation = scheduler.generation
        self.queued = self.done = self.trivial = False
        self.error: RingleaderError | None = None
        self.on_done: Sequence[Callable[[Operation], None]] = ()
        # Ops of other streams that must end first.
        self.blockers: Sequence[Operation] = ()
        self.holds: Sequence[object] = ()
        # Bytes that the client holds only until the op has run.
        self.weight = 0

        # For a worker: each input's handle or encoded value, and each output's device and size.
        self.inputs: Sequence[Any] = ()
        self.attributes: Mapping[str, Any] | None = None
        self.outputs: Sequence[int] = ()
        self.sizes: Sequence[int] = ()
        # For this process: a function that does the op.
        self.work: Callable[[], None] | None = None

    @property
    def succeeded(self) -> bool:
        """Whether the op has ended well, so that nothing need wait for it."""
        return self.done and not self.error

    def locate(self, error: BaseException) -> RingleaderError:
        """Return `error` as this op's own failure."""
        return located(error, self.name, self.device, self.site)

    def wait(self, deadline: Deadline) -> None:
        """Wait for the op to end, and raise its error if it has one."""
        if (scheduler := self.scheduler) and not scheduler.wait_for(lambda: self.done, deadline):
            raise self.overdue(deadline)
        if self.error:
            raise self.error.reworded()

    def overdue(self, deadline: Deadline) -> DeadlineExceededError:
        """Return the error for a wait that gave up on this op."""
        return DeadlineExceededError(
            f"after {deadline}, still waiting for {self.name} on {self.device}, "
            f"submitted at {self.site}; nothing was cancelled"
        )

    def is_held(self, wake: Callable[[Operation], None]) -> bool:
        """Whether the op must wait for a blocker, whose end will then call `wake`."""
        if not self.blockers or self.generation.error:
            return False
        return any(blocker._watch(wake) for blocker in self.blockers)

    def inherited_error(self) -> RingleaderError | None:
        """Return the reason, if there is one, that an op which is no longer held must not run."""
        for blocker in self.blockers:
            if blocker.error:
                return blocker.error
        return self.generation.error

    def _watch(self, callback: Callable[[Operation], None]) -> bool:
        """Have `callback` called when the op ends, or return False if it already has."""
        if scheduler := self.scheduler:
            with scheduler.lock:
                if not self.done:
                    if callback not in self.on_done:
                        self.on_done = [*self.on_done, callback]
                    return True
        return False


def calling_line() -> str:
    """Return the innermost line of the stack that is not ringleader's."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ringleader."):
        frame = frame.f_back
    site = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    # A file's name may hold bytes that are not text, which protobuf would refuse.
    return site if site.isascii() else site.encode(errors="backslashreplace").decode()
