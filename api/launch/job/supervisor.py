"""The service that a launcher gives its ranks: it hears of each group, and may name the leader."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from typing import Any

from ringleader.cluster.config.address import LOOPBACK
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.election import supervision
from ringleader.cluster.election.vote import Timing
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.member_service import MemberService
from ringleader.cluster.membership.messages import Membership
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.rpc.listener import Listener
from ringleader.cluster.server_def import ServerDef
from ringleader.proto import supervisor_pb2

JOB_FAILED = "a rank has ended the job with an error, so none is restarted"


@dataclasses.dataclass(eq=False)
class RankProcess:
    """One process of one rank."""

    rank: int
    status: int | None = None
    # Known only on its own host, and for a process that joins, only once it has been let in.
    task: str = ""
    # The latest group that it entered, if any.
    history: str = ""
    epoch: int = 0
    # Whether it has closed that group, and so is busy with something of its own.
    closed: bool = False
    has_job_failed: bool = False
    # The members of that group that it would regroup without.
    given_up: Sequence[str] = ()
    # Whether it has failed, and will not be restarted.
    is_lost: bool = False
    # Whether nothing more can be heard of it, as when its host has gone.
    is_missing: bool = False

    @property
    def is_alive(self) -> bool:
        """Whether it is running, or is about to."""
        return self.status is None and not self.is_missing


class Supervisor:
    """Serves on loopback from when it is made until it is closed."""

    def __init__(self, server_def: ServerDef, min_size: int, *, elects: bool) -> None:
        self._server_def = server_def
        self._tasks = self._server_def.cluster.tasks
        self._timing = Timing.among(len(self._tasks))
        self._processes: dict[str, RankProcess] = {}
        # The latest words of each task that the ServerDef does not list.
        self.unlisted: dict[str, supervisor_pb2.EnterRequest] = {}
        self._joiner: RankProcess | None = None
        self._retired: list[str] = []
        self._leader, self._term, self._promised_until = Identity(), 0, 0.0
        self._head_start_ends: float | None = None
        secret = random_id()
        address = f"{LOOPBACK}:{loop.run(self._start(Settings(token=secret)))}"
        cluster_id = self._server_def.cluster_id
        self.info = supervision.SupervisorInfo(address, cluster_id, secret, min_size, elects)

    def on_start(self, rank: int) -> RankProcess:
        """Note that a rank is about to start."""
        process = self._processes[self._tasks[rank]] = RankProcess(rank, task=self._tasks[rank])
        return process

    def on_join(self, index: int) -> RankProcess:
        """Note that a process is about to start that will join, under a name of its own choice."""
        self._joiner = RankProcess(index)
        return self._joiner

    @property
    def has_job_failed(self) -> bool:
        """Whether a rank has met an error that a restart would only repeat."""
        listed = any(process.has_job_failed for process in self._processes.values())
        return listed or any(request.has_job_failed for request in self.unlisted.copy().values())

    @property
    def memberships(self) -> list[Membership]:
        """The committed memberships that this launcher has stored as the voter, oldest first."""
        stored = self._voter.state.histories.copy().values()
        return [membership for each in stored for membership in each if membership.committed]

    @property
    def has_had_joiners(self) -> bool:
        """Whether any of `memberships` has a task that the ServerDef does not list."""
        return any(each.unlisted for each in self.memberships)

    def mount(self, listener: Listener) -> None:
        """Serve on a port."""
        listener.mount(
            supervision.SERVICE, Renew=self._renew, Enter=self._enter, GiveUp=self._give_up
        )

    def retire(self, ranks: Iterable[int]) -> None:
        """Say which ranks nobody need wait for."""
        self._retired = [self._tasks[rank] for rank in ranks]

    def on_exit(self, rank: int) -> None:
        """Note that a rank has exited, so that nobody need wait for its lease to run out."""
        loop.call_soon(self._end_lease, self._tasks[rank])

    def close(self) -> None:
        """Stop serving."""
        loop.run(self._server.stop())

    async def _start(self, settings: Settings) -> int:
        me = Identity(self._server_def.cluster_id, supervision.LAUNCHER)
        self._server = Listener(me, [LOOPBACK], 0, settings, settings.client_timeout)
        self._voter = MemberService(me, self._tasks)
        self.mount(self._server)
        self._server.mount(wire.SERVICE, Watch=self._voter.watch)
        await self._server.start()
        return self._server.port

    def _end_lease(self, task: str) -> None:
        if self._leader.task == task:
            self._promised_until = 0.0

    async def _renew(self, _: Any, context: channels.Context, sender: Identity) -> Any:
        now = time.monotonic()
        self._head_start_ends = self._head_start_ends or now + self._timing.promise
        preferred = sender.task == self._server_def.group_leader
        if now >= self._promised_until and (preferred or self._term or now > self._head_start_ends):
            self._leader, self._term = sender, self._term + 1
        if sender == self._leader:
            self._promised_until = now + self._timing.promise
        # A restarted task must not take its earlier process's lead for its own.
        known = sender == self._leader or sender.task != self._leader.task
        return supervisor_pb2.RenewReply(
            leader=self._leader.task if known else "", term=self._term, retired=self._retired
        )

    async def _enter(self, request: Any, context: channels.Context, sender: Identity) -> Any:
        if self._joiner:
            self._joiner.task, self._processes = sender.task, {sender.task: self._joiner}
        if process := self._processes.get(sender.task):
            process.given_up = ()
            process.closed, process.has_job_failed = request.closed, request.has_job_failed
            if not request.closed:
                process.history, process.epoch = request.history, request.epoch
        else:
            self.unlisted[sender.task] = request
        return supervisor_pb2.EnterReply()

    async def _give_up(self, request: Any, context: channels.Context, sender: Identity) -> Any:
        if (process := self._processes.get(sender.task)) and process.epoch == request.epoch:
            process.given_up = tuple(request.tasks)
        return supervisor_pb2.GiveUpReply()
