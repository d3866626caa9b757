"""The loop of an elastic job: synchronize, take steps, regroup, and again."""

import concurrent.futures
import contextlib
import functools
import logging
import secrets
import signal
import threading
from typing import Any, NamedTuple

from ringleader.client.io.checkpoint import Checkpoint
from ringleader.cluster.config.environment import MAX_RANKS, variable
from ringleader.cluster.config.spec import blame
from ringleader.collective.group import Group
from ringleader.collective.lifecycle.regroup import EVICTION_SECONDS
from ringleader.core.arguments import integer_within
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.errors import (
    AbortedError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidTypeError,
    PeerLostError,
)
from ringleader.core.text import quoted
from ringleader.elastic import transfer
from ringleader.elastic.saver import Saver
from ringleader.elastic.trainer import INITIAL, MISSING, Revision, Trainer
from ringleader.launch.init import init_within

# A short timeout finds a stuck step soon, and must not also cut short a transfer or a restart.
_MIN_PATIENCE = 300.0
# After SIGTERM or an exception, how long a rank waits for the others before it leaves by itself.
_HANDOVER_SECONDS = 2.0
# How long a rank that knows the job to be over waits for others that may not know it yet.
_LINGER_SECONDS = 10.0
# A step that fails this often among the same ranks has a bug, such as a deadlock.
_MAX_TRIES = 3
_MENDED_BY_REGROUP = (PeerLostError, DeadlineExceededError)

_log = logging.getLogger(__name__)


class _Report(NamedTuple):
    """What each rank tells the others in a new group."""

    revision: Revision
    is_leaving: bool
    process: str
    # The epoch and the reason of a `_JobFailure`.
    failure: tuple[int, str] | None


class _JobFailure(NamedTuple):
    """An error that ends the job, since no regroup and no restart would mend it."""

    # What this rank raises, and what it tells the others.
    error: Exception
    epoch: int
    reason: str
    # How long to wait for a group in which to tell them.
    timeout: float = 0


def patience(world: Group) -> float:
    """Return the timeout for a call that waits while some rank moves or stores the whole state."""
    return max(world.timeout, _MIN_PATIENCE)


def run(
    trainer: Trainer,
    steps: int,
    min_size: int,
    checkpoint: Checkpoint | None,
    checkpoint_every: int,
    join_timeout: float | None,
    options: dict[str, Any],
) -> None:
    """Check the arguments of `run_elastic`, and take the trainer to its last step."""
    steps = integer_within(steps, "steps", 0)
    min_size = integer_within(min_size, "min_size", 1, MAX_RANKS)
    checkpoint_every = integer_within(checkpoint_every, "checkpoint_every", 1)
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        raise InvalidTypeError(f"checkpoint must be an rl.Checkpoint, not {quoted(checkpoint)}")
    # A running job lets a rank in when its step ends, which may take longer than any call does.
    admission = Deadline(_MIN_PATIENCE if join_timeout is None else 0)
    if join_timeout is None:
        join_timeout = _default_join_timeout(seconds(options.get("timeout", _MIN_PATIENCE)))
    with blame("join_timeout"):
        deadline = Deadline(join_timeout)
    world = init_within(deadline, admission, options)
    participant = world._lifetime.participant
    job = _Job(world, trainer, steps, min_size, checkpoint, checkpoint_every, deadline.timeout)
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


def _default_join_timeout(timeout: float) -> float:
    """A restart takes its launcher's back-off and the program's start, however short calls are."""
    are_ranks_restarted = variable("TORCHELASTIC_MAX_RESTARTS") not in ("", "0")
    return max(timeout + EVICTION_SECONDS, _MIN_PATIENCE if are_ranks_restarted else 0)


class _Job:
    """One rank's part in the job.

    A rank that hears of a joiner or gets SIGTERM asks nobody, and regroups when its step ends. The
    others' next call then fails, which brings them along as a death would.

    A rank whose step raises aborts the group. Ranks that have left it would not hear of that, so it
    regroups too, and tells them there.
    """

    def __init__(
        self,
        world: Group,
        trainer: Trainer,
        steps: int,
        min_size: int,
        checkpoint: Checkpoint | None,
        checkpoint_every: int,
        join_timeout: float,
    ) -> None:
        self._world, self._trainer = world, trainer
        self._steps, self._min_size, self._join_timeout = steps, min_size, join_timeout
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
        self._tries = 0
        self._failure: _JobFailure | None = None

    def note_sigterm(self, number: int, frame: object) -> None:
        self.has_sigterm = True

    def run(self) -> bool:
        """Return True once the last step has taken effect, or False to leave after SIGTERM."""
        is_finished = self._work_in_each_group()
        if self._failure:
            self._world._lifetime.participant.has_job_failed = True
            raise self._failure.error
        return is_finished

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

    def _work_in_each_group(self) -> bool:
        is_ready = self._world.size >= self._min_size
        while is_ready or self._regroup():
            is_ready = False
            try:
                if (finished := self._work()) is not None:
                    return finished
            except Exception as error:
                if not self._can_retry(error):
                    if self._failure:
                        return False
                    self._fail_job(error)
            self._trainer.recover()
        return self._is_finished

    def _work(self) -> bool | None:
        """Work in the present group. Return as `run` does, or None to regroup."""
        world = self._world
        reports = self._exchange_reports()
        if self._failure:
            return False
        self._synchronize(reports)
        leaving = [rank for rank, report in enumerate(reports) if report.is_leaving]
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

    def _exchange_reports(self) -> list[_Report]:
        """Return every rank's report, and agree with the others on whether the job has failed."""
        world, failure = self._world, self._failure
        told = failure and (failure.epoch, failure.reason)
        own = _Report(self._trainer.revision, self.has_sigterm, self._process, told)
        gathered = world.all_gather_object(own, timeout=patience(world))
        reports = [_Report(Revision(*revision), *rest) for revision, *rest in gathered]
        # A rank that was evicted, as for a stuck read, does not end the job if that read fails.
        latest = max(report.revision.epoch for report in reports)
        failures = [each.failure for each in reports if each.failure and each.failure[0] >= latest]
        if not failures:
            self._failure = None
        elif not failure:
            self._failure = _JobFailure(AbortedError(failures[0][1]), *failures[0])
        return reports

    def _synchronize(self, reports: list[_Report]) -> None:
        """Bring every rank to the most advanced state."""
        world, trainer = self._world, self._trainer
        best = max(report.revision for report in reports)
        holders = [rank for rank, report in enumerate(reports) if report.revision == best]
        if best <= INITIAL:
            del holders[1:]
            if world.rank == holders[0]:
                self._start()
            best = Revision(
                *world.broadcast_object(trainer.revision, *holders, timeout=patience(world))
            )
        send = functools.partial(trainer.send, world)
        transfer.spread(world, holders, send, lambda source: trainer.receive(world, source, best))
        if len(holders) < world.size:
            world.barrier(timeout=patience(world))
        self._processes = [report.process for report in reports]
        _log.info("epoch %d: %d ranks go on from step %d", world.epoch, world.size, best.steps)

    def _start(self) -> None:
        """Make the state that no rank has yet: the checkpoint's, or this rank's initial one."""
        trainer, epoch = self._trainer, self._world.epoch
        if self._saver and (restored := self._saver.restore(epoch)):
            if (number := restored[1].steps) > self._steps:
                raise FailedPreconditionError(
                    f"{self._checkpoint} is at step {number}, past steps={self._steps}"
                )
            trainer.load(*restored)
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
                saver.submit(trainer.revision, snapshot, due)
                due, snapshot = (number // every + 1) * every, None
            if saver and saver.error:
                raise saver.error
            if self.has_sigterm:
                return False
            if mesh.failure:
                world.barrier()  # It raises, which steps that make no calls never would.
            trainer.step(world)

    def _can_retry(self, error: Exception) -> bool:
        """Whether a try failed for the loss or the delay of a rank, and not once too often."""
        lifetime = self._world._lifetime
        # A step may wrap a call's error in its own, as torch's `backward` does. But if no call has
        # raised, the error is the step's, whatever has become of the group meanwhile.
        cause = (lifetime.communicator.failures.told and lifetime.failure) or error
        if not isinstance(cause, _MENDED_BY_REGROUP):
            return False
        number = self._trainer.revision.steps
        _log.info("step %d failed: %s", number, cause)
        this_try, self._processes = (number, self._processes), []
        if this_try[1] and this_try == self._failed_try:
            self._tries += 1
        else:
            self._failed_try, self._tries = this_try, 1
        if self._tries == _MAX_TRIES:
            error.add_note(f"Step {number} failed {_MAX_TRIES} times among the same ranks.")
        return self._tries < _MAX_TRIES

    def _fail_job(self, error: Exception) -> None:
        world, lifetime = self._world, self._world._lifetime
        cause, mesh = lifetime.failure, lifetime.communicator.mesh
        text, timeout = f"{type(error).__name__}: {error}", _HANDOVER_SECONDS
        what = f"ended the job with {text}"
        reason = f"{mesh.describe(world.rank)} {what}"
        if isinstance(cause, AbortedError):
            reason = str(cause)
            error = cause if isinstance(error, PeerLostError) else error
        elif isinstance(cause, _MENDED_BY_REGROUP) or mesh.state.departed:
            # No abort can reach the others, so this rank must wait for them however long they take.
            _log.warning("waiting to tell the ranks that are regrouping of %s", text)
            timeout = self._join_timeout
        lifetime.abort(what)
        self._failure = _JobFailure(error, world.epoch, reason, timeout)

    def _regroup(self) -> bool:
        """Join the next group. If there is none, save, and return False or raise."""
        world, min_size = self._world, self._min_size
        timeout = _LINGER_SECONDS if self._is_over else self._join_timeout
        if self._failure:
            min_size, timeout = 1, min(timeout, self._failure.timeout)
        future = world.regroup(min_size, evict=True, timeout=timeout, async_op=True)
        while concurrent.futures.wait([future], 0.1).not_done:
            if self.has_sigterm and concurrent.futures.wait([future], _HANDOVER_SECONDS).not_done:
                world.abort("it got SIGTERM")
        if self._failure and future.exception():
            return False
        try:
            self._world = future.result()
        except (DeadlineExceededError, AbortedError):
            self._save_now()
            if self.has_sigterm or self._is_finished:
                return False
            raise
        return True

    def _save_now(self) -> None:
        revision = self._trainer.revision
        if self._saver and revision.steps > 0 and (state := self._trainer.snapshot()) is not None:
            self._saver.submit(revision, state, revision.steps)
            self._saver.wait()
