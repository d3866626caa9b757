"""The loop of an elastic job: synchronize, take steps, regroup, and again."""

import concurrent.futures
import contextlib
import logging
import math
import secrets
import signal
import threading
import time
from typing import Any, NamedTuple

from ringleader.client.io.checkpoint import Checkpoint
from ringleader.cluster.config.environment import MAX_RANKS
from ringleader.collective.group import Group
from ringleader.core.arguments import integer
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    AbortedError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    PeerLostError,
)
from ringleader.core.text import quoted
from ringleader.elastic import transfer
from ringleader.elastic.saver import Saver
from ringleader.elastic.trainer import INITIAL, MISSING, Revision, Trainer
from ringleader.launch.init import init

# A short timeout finds a stuck step soon, and must not also cut short a restore or a transfer.
_MIN_PATIENCE = 300.0
# After SIGTERM, how long a rank waits for the others before it saves and leaves by itself.
_HANDOVER_SECONDS = 2.0
# How long a rank that knows the job to be over waits for others that may not know it yet.
_LINGER_SECONDS = 10.0
# How long the loss of a rank from a split may go unexplained in the group itself.
_EXPLANATION_SECONDS = 1.0
# A step that fails this often among the same ranks has a bug, such as a deadlock.
_MAX_TRIES = 3

_log = logging.getLogger(__name__)


class _Report(NamedTuple):
    """What each rank tells the others in a new group."""

    revision: Revision
    is_leaving: bool
    process: str


def patience(world: Group) -> float:
    """Return the timeout for a call that waits while some rank moves or stores the whole state."""
    return max(world.timeout, _MIN_PATIENCE)


def run(
    trainer: Trainer,
    steps: int,
    min_size: int,
    checkpoint: Checkpoint | None,
    checkpoint_every: int,
    options: dict[str, Any],
) -> None:
    """Check the arguments of `run_elastic`, and take the trainer to its last step."""
    steps = _within(0, math.inf, steps, "steps")
    min_size = _within(1, MAX_RANKS, min_size, "min_size")
    checkpoint_every = _within(1, math.inf, checkpoint_every, "checkpoint_every")
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        raise InvalidTypeError(f"checkpoint must be an rl.Checkpoint, not {quoted(checkpoint)}")
    world = init(**options)
    participant = world._lifetime.participant
    job = _Job(world, trainer, steps, min_size, checkpoint, checkpoint_every)
    with contextlib.ExitStack() as after:
        after.push(job.close)
        if threading.current_thread() is threading.main_thread():
            own_handler = signal.signal(signal.SIGTERM, job.note_sigterm)
            after.callback(signal.signal, signal.SIGTERM, own_handler or signal.SIG_DFL)
        participant.is_unfinished = True
        is_finished = job.run()
        participant.is_unfinished = not is_finished
    if job.has_sigterm and callable(own_handler):
        own_handler(signal.SIGTERM, None)
    if not is_finished:
        # Not 0, which would tell a scheduler that this rank need never run again.
        raise SystemExit(128 + signal.SIGTERM)


def _within(lowest: int, highest: float, value: Any, name: str) -> int:
    if not lowest <= (number := integer(value, name)) <= highest:
        limits = f"{lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
        raise InvalidArgumentError(f"{name} must be {limits}, not {number}")
    return number


class _Job:
    """One rank's part in the job.

    A rank that hears of a joiner or gets SIGTERM asks nobody, and regroups when its step ends. The
    others' next call then fails, which brings them along as a death would.
    """

    def __init__(
        self,
        world: Group,
        trainer: Trainer,
        steps: int,
        min_size: int,
        checkpoint: Checkpoint | None,
        checkpoint_every: int,
    ) -> None:
        self._world, self._trainer = world, trainer
        self._steps, self._min_size = steps, min_size
        self._checkpoint, self._every = checkpoint, checkpoint_every
        self._saver = Saver(checkpoint) if checkpoint else None
        self._process = secrets.token_hex(8)
        self.has_sigterm = False
        # Whether every rank of some group is known to have the last state.
        self._is_over = False
        # The group's processes, once they have one state.
        self._processes: list[str] = []
        # The step and the processes of the latest try that failed, and how often it has.
        self._failed_try: tuple[int, list[str]] | None = None
        self._failures = 0

    def note_sigterm(self, number: int, frame: object) -> None:
        self.has_sigterm = True

    def run(self) -> bool:
        """Return True once the last step has taken effect, or False to leave after SIGTERM."""
        is_ready = self._world.size >= self._min_size
        while is_ready or self._regroup():
            is_ready = False
            try:
                if (finished := self._work()) is not None:
                    return finished
            except Exception as error:
                if not self._can_retry(error, cause := self._root_cause(error)):
                    self._world._lifetime.fail_job(f"{type(error).__name__}: {error}")
                    if isinstance(error, PeerLostError) and isinstance(cause, AbortedError):
                        raise cause from None
                    raise
            self._trainer.recover()
        return self._is_finished

    def close(self, *exception: Any) -> None:
        try:
            self._world.__exit__(*exception)
        finally:
            if self._saver:
                self._saver.close()

    @property
    def _is_finished(self) -> bool:
        revision = self._trainer.revision
        return revision.has_stopped or revision.steps >= self._steps

    def _work(self) -> bool | None:
        """Work in the present group. Return as `run` does, or None to regroup."""
        world = self._world
        leaving = self._synchronize()
        if leaving and not self._is_finished:
            if world.rank not in leaving:
                return None
            # The job may not outlive these ranks. The others need not wait for the disk.
            world.close()
            if world.rank == leaving[0]:
                self._save_now()
            return False
        self._trainer.begin(world)
        if not self._take_steps():
            return None
        # It also shows that every rank has the last state, and so no longer needs this one.
        self._trainer.finish(world)
        self._is_over = True
        if world.rank == 0:
            self._save_now()
        # Until every rank knows that, it may need this one for a majority.
        world.barrier(timeout=patience(world))
        return True

    def _synchronize(self) -> list[int]:
        """Bring every rank to the most advanced state, and return the ranks that are leaving."""
        world, trainer = self._world, self._trainer
        own = _Report(trainer.revision, self.has_sigterm, self._process)
        gathered = world.all_gather_object(own, timeout=patience(world))
        reports = [_Report(Revision(*revision), *rest) for revision, *rest in gathered]
        best = max(report.revision for report in reports)
        holders = [rank for rank, report in enumerate(reports) if report.revision == best]
        if best <= INITIAL:
            del holders[1:]
            if world.rank == holders[0]:
                self._start()
            best = Revision(
                *world.broadcast_object(trainer.revision, *holders, timeout=patience(world))
            )
        for source, destination in transfer.pairs(holders, world.size):
            if world.rank == source:
                trainer.send(world, destination)
            elif world.rank == destination:
                trainer.receive(world, source, best)
        if len(holders) < world.size:
            world.barrier(timeout=patience(world))
        self._processes = [report.process for report in reports]
        _log.info("epoch %d: %d ranks go on from step %d", world.epoch, world.size, best.steps)
        return [rank for rank, report in enumerate(reports) if report.is_leaving]

    def _start(self) -> None:
        """Make the state that no rank has yet: the checkpoint's, or this rank's initial one."""
        trainer, epoch = self._trainer, self._world.epoch
        if self._checkpoint and self._checkpoint.steps():
            number, state = self._checkpoint.restore()
            if number > self._steps:
                raise FailedPreconditionError(
                    f"{self._checkpoint} is at step {number}, past steps={self._steps}"
                )
            trainer.load(state, Revision(number, epoch))
        elif trainer.revision == MISSING:
            raise DataLossError("every rank that had the state is lost, and none was saved")
        else:
            trainer.revision = Revision(0, epoch)

    def _take_steps(self) -> bool:
        """Return True after the last step, or False when a rank is to join or this one to leave."""
        world, trainer, steps, every = self._world, self._trainer, self._steps, self._every
        participant, saver = world._lifetime.participant, self._saver if world.rank == 0 else None
        # The last rank 0 may have died before it had saved, so begin with the save that was due.
        due = trainer.revision.steps // every * every or every
        first, mesh = trainer.revision.steps, world._lifetime.communicator.mesh
        while True:
            number, _, has_stopped = trainer.revision
            # One step in each group at least, or a joiner that keeps failing would stall the job.
            if number > first and participant.has_join_requests:
                return False
            if has_stopped or number >= steps:
                return True
            if saver and number >= due and (snapshot := trainer.snapshot()) is not None:
                saver.submit(number, snapshot, due)
                due, snapshot = (number // every + 1) * every, None
            if saver and saver.error:
                raise saver.error
            if self.has_sigterm:
                return False
            if mesh.failure:
                world.barrier()  # It raises, which steps that make no calls never would.
            trainer.step(world)

    def _root_cause(self, error: Exception) -> Exception:
        """A step may wrap the cause in an error of its own, as torch's `backward` does."""
        lifetime, deadline = self._world._lifetime, Deadline(_EXPLANATION_SECONDS)
        # A rank that raises in a split's `with` block leaves the split before it can say why.
        while isinstance(error, PeerLostError) and not deadline.expired:
            if (mesh := lifetime.communicator.mesh).failure or mesh.state.departed:
                break
            time.sleep(0.005)
        return lifetime.failure or error

    def _can_retry(self, error: Exception, cause: Exception) -> bool:
        """Whether a try failed for the loss or the delay of a rank, and not once too often."""
        if not isinstance(cause, PeerLostError | DeadlineExceededError):
            return False
        number = self._trainer.revision.steps
        _log.info("step %d failed: %s", number, cause)
        this_try, self._processes = (number, self._processes), []
        if this_try[1] and this_try == self._failed_try:
            self._failures += 1
        else:
            self._failed_try, self._failures = this_try, 1
        if self._failures == _MAX_TRIES:
            error.add_note(f"Step {number} failed {_MAX_TRIES} times among the same ranks.")
        return self._failures < _MAX_TRIES

    def _regroup(self) -> bool:
        """Join the next group. If there is none, save, and return False or raise."""
        world = self._world
        timeout = _LINGER_SECONDS if self._is_over else None
        future = world.regroup(self._min_size, evict=True, timeout=timeout, async_op=True)
        while concurrent.futures.wait([future], 0.1).not_done:
            if self.has_sigterm and concurrent.futures.wait([future], _HANDOVER_SECONDS).not_done:
                world.abort("it got SIGTERM")
        try:
            self._world = future.result()
        except (DeadlineExceededError, AbortedError):
            self._save_now()
            if self.has_sigterm or self._is_finished:
                return False
            raise
        return True

    def _save_now(self) -> None:
        if not self._saver:
            return
        number, _, has_stopped = self._trainer.revision
        # A job that resumed from the state of a `Stop` would go on past it.
        if number > 0 and not has_stopped and (snapshot := self._trainer.snapshot()) is not None:
            self._saver.submit(number, snapshot, number)
            self._saver.wait()
