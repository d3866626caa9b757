"""A process's place in a job's groups: the one from `init`, and each from `regroup`."""

import asyncio
import concurrent.futures
import sys
import threading
from collections.abc import Callable, Collection
from typing import NamedTuple

from ringleader.cluster.election import supervision
from ringleader.cluster.membership.announcer import ASK_SECONDS
from ringleader.cluster.membership.member import Slot
from ringleader.cluster.membership.member_service import GRACE_SECONDS
from ringleader.cluster.membership.messages import IN_INIT, MemberId, Membership
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient
from ringleader.collective.communicator import Communicator
from ringleader.collective.lifecycle.bootstrap import bootstrap, create_communicator
from ringleader.collective.mesh.data_plane import DataPlane
from ringleader.collective.mesh.mesh import GroupSpec
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    AbortedError,
    DeadlineExceededError,
    PeerLostError,
    RingleaderError,
)
from ringleader.core.process import exit_status
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.supervisor_pb2 import GiveUpRequest

# The leader may take this long to find a restarted task, and tell it who the members are.
_DISCOVERY_SECONDS = 5.0


class Formed(NamedTuple):
    """A communicator whose group is ready for its first call."""

    communicator: Communicator
    epoch: int


class Participant:
    """Holds the slot, and the worker, which `stop` stops when the last group has closed."""

    def __init__(
        self, plane: DataPlane, timeout: float, ordered: bool, stop: Callable[[], None]
    ) -> None:
        self._plane = plane
        self._timeout = timeout
        self._ordered = ordered
        self._stop = stop
        self._slot = Slot()
        self._last: Membership | None = None
        # Until it has made a call with a running job, a process has none of that job's state. So
        # it may join a group, but must not continue the job without the others.
        self.has_job_state = False
        self.has_job_failed = self.is_unfinished = False
        # Until when to wait for a running job to let this process in, whatever the deadline.
        self.admission = Deadline(0)
        # When to evict the last group's late members. It lasts through every call of `regroup`.
        self._patience: Deadline | None = None
        self._interrupt: Callable[[], object] | None = None
        self._interruption: AbortedError | None = None
        self._lock = threading.Lock()
        self._communicators: set[Communicator] = set()

    @property
    def has_join_requests(self) -> bool:
        """Whether the leader has said that a task is waiting to be let in."""
        return self._slot.has_join_requests

    def form(
        self,
        min_size: int,
        failure: RingleaderError | None,
        deadline: Deadline,
        evict: bool = False,
    ) -> Formed:
        """Join the next group, however many members are lost meanwhile.

        `min_size` is `IN_INIT` for `init`. `failure` is what broke the last group, if anything did.
        """
        call = "init()" if min_size == IN_INIT else f"regroup(min_size={min_size})"
        entry = self._plane.recorder.begin("membership", call)
        try:
            formed = (
                self._join(min_size, failure, deadline, evict)
                if self.has_job_state
                else self._join_without_state(failure, deadline)
            )
        except BaseException as error:
            entry.end(error)
            loop.call_soon(self._plane.control_plane.member_service.withdraw, self._slot)
            raise
        finally:
            self._interrupt = self._interruption = None
        entry.end()
        self.has_job_state |= formed.epoch == 0  # The first group starts the job.
        return formed

    def interrupt(self, reason: str) -> None:
        """End a `form` that another thread is in, if any."""
        if interrupt := self._interrupt:
            self._interruption = AbortedError(f"the regroup was aborted: {reason}")
            interrupt()

    def leave(self) -> None:
        """Have the others stop waiting for this process to regroup."""
        self.interrupt("the group was closed")
        error = sys.exception() or exit_status.fatal_exception()
        is_unfinished = self.is_unfinished or not exit_status.is_success(error)
        loop.run(self._plane.control_plane.leave(self._slot, self.has_job_failed, is_unfinished))

    def add(self, communicator: Communicator) -> None:
        """Keep the worker running for a group."""
        with self._lock:
            self._communicators.add(communicator)

    def remove(self, communicator: Communicator) -> None:
        """Note that a group has closed."""
        with self._lock:
            self._communicators.remove(communicator)
            if self._communicators:
                return
            try:
                # If the program has failed, its launcher should hear of that at once.
                error = sys.exception() or getattr(sys, "last_value", None)
                if not isinstance(error, Exception | KeyboardInterrupt):
                    loop.run(self._plane.wait_for_readers(self._timeout))
            finally:
                self._stop()

    def _join_without_state(self, failure: RingleaderError | None, deadline: Deadline) -> Formed:
        """Join as `init` does.

        A rank that the launcher has restarted waits past its deadline while the job runs, since
        raising would only get it restarted again.
        """
        discovery, server_def = Deadline(_DISCOVERY_SECONDS), self._plane.control_plane.server_def
        while True:
            try:
                return self._join(IN_INIT, failure, deadline, evict=False)
            except DeadlineExceededError:
                if self.admission.expired and not supervision.is_restarted(server_def):
                    raise
                if discovery.expired and not loop.run(self._is_job_running()):
                    raise
            if self._interruption:
                raise self._interruption
            deadline = Deadline(max(deadline.timeout, 1.0))

    async def _is_job_running(self) -> bool:
        """Whether a member of a group without us is alive. A task that is busy may be one."""
        control_plane = self._plane.control_plane
        peers = [control_plane.peer(task) for task in control_plane.server_def.cluster.tasks]
        replies = await control_plane.cluster_client.ask_all(peers, ASK_SECONDS)
        alive = {MemberId(r.task, r.incarnation) for r in replies if isinstance(r, TaskDescription)}
        members = control_plane.member_service.state.members_of_other_groups()
        return bool(alive & members) or any(isinstance(r, Busy) for r in replies)

    def _join(
        self, min_size: int, failure: RingleaderError | None, deadline: Deadline, evict: bool
    ) -> Formed:
        while True:
            lost = failure.tasks if isinstance(failure, PeerLostError) else ()
            # If a deadline broke the group, its members have waited already.
            wait = GRACE_SECONDS if isinstance(failure, DeadlineExceededError) else self._timeout
            self._patience = self._patience or Deadline(wait)
            patience = self._patience if evict else Deadline(None)
            joining = loop.submit(
                self._plane.control_plane.join(self._slot, min_size, lost, patience, deadline)
            )
            giving_up = loop.submit(self._give_up(lost, patience))
            try:
                self._interrupt = joining.cancel
                membership = self._last = joining.result()
            except concurrent.futures.CancelledError:
                raise self._interruption or AbortedError("the worker has stopped") from None
            finally:
                joining.cancel()
                giving_up.cancel()
            self._patience = None
            try:
                return self._bootstrap(membership, deadline)
            except (PeerLostError, AbortedError, DeadlineExceededError) as error:
                if self._interruption:
                    raise self._interruption from None
                if deadline.expired:
                    raise DeadlineExceededError(f"no group after {deadline}: {error}") from None
                failure = error

    async def _give_up(self, lost: Collection[str], patience: Deadline) -> None:
        """Tell a launcher whom to replace, in case no group can form until it has."""
        plane, last = self._plane.control_plane, self._last
        if not (last and (launcher := supervision.SupervisorInfo.find(plane.server_def))):
            return
        client = ClusterClient(plane.identity, launcher.settings(plane.settings))
        method, members = supervision.SERVICE.methods_by_name["GiveUp"], dict(last.members)
        for tasks, deadline in ((lost, Deadline(GRACE_SECONDS)), (members, patience)):
            await asyncio.sleep(deadline.remaining)
            request = GiveUpRequest(epoch=last.epoch, tasks=[*tasks])
            await client.query(launcher.peer, method, request, plane.settings.liveness_timeout)

    def _bootstrap(self, membership: Membership, deadline: Deadline) -> Formed:
        control_plane = self._plane.control_plane
        me = control_plane.identity
        rank = membership.members.index(MemberId(me.task, me.incarnation))
        peers = control_plane.peers(membership)
        spec = GroupSpec(membership.id, f"epoch {membership.epoch}", peers, membership.epoch)
        communicator = create_communicator(self._plane, spec, rank, self._timeout, self._ordered)
        try:
            # To the others this is a loss, which they can regroup after. An abort would end them.
            gave_up = PeerLostError(f"rank {rank} gave up on the regroup", tasks=[me.task])
            self._interrupt = lambda: communicator.mesh.fail(gave_up)
            # The others have the membership too, so a late one is worth a moment past the deadline.
            bootstrap(communicator, round(max(deadline.remaining, 1.0), 3))
        except BaseException:
            communicator.close()
            raise
        return Formed(communicator, membership.epoch)
