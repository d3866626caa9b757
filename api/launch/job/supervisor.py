"""The service of `ringleader run --min-size`: it hears of each group, and may name the leader."""

import dataclasses
import time
from collections.abc import Iterable
from typing import Any

from ringleader.cluster.config.address import LOOPBACK
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.election import supervision
from ringleader.cluster.election.vote import Timing
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.member_service import MemberService
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.rpc.listener import Listener
from ringleader.cluster.server_def import ServerDef
from ringleader.launch.job.addressing import JobAddresses
from ringleader.proto import supervisor_pb2


@dataclasses.dataclass(eq=False)
class RankProcess:
    """One process of one rank."""

    rank: int
    status: int | None = None
    # The latest group that it entered: the number of its history, counted from 0, and its epoch.
    group: tuple[int, int] | None = None
    # Whether it has closed that group, and so is busy with something of its own.
    closed: bool = False


class Supervisor:
    """Serves on loopback from when it is made until it is closed."""

    def __init__(self, job: JobAddresses, min_size: int, *, elects: bool) -> None:
        self._server_def = ServerDef({"worker": job.addresses}, task_index=0)
        self._tasks = self._server_def.cluster.tasks
        self._timing = Timing.among(len(self._tasks))
        self._processes: dict[str, RankProcess] = {}
        self._histories: dict[str, int] = {}
        self._retired: list[str] = []
        self._leader, self._term, self._promised_until = Identity(), 0, 0.0
        self._head_start_ends: float | None = None
        secret = random_id()
        address = f"{LOOPBACK}:{loop.run(self._start(Settings(token=secret)))}"
        cluster_id = self._server_def.cluster_id
        self.info = supervision.SupervisorInfo(address, cluster_id, secret, min_size, elects)

    def on_start(self, rank: int) -> RankProcess:
        """Note that a rank is about to start."""
        process = self._processes[self._tasks[rank]] = RankProcess(rank)
        return process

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
        self._server.mount(supervision.SERVICE, Renew=self._renew, Enter=self._enter)
        self._server.mount(wire.SERVICE, Watch=MemberService(me, self._tasks).watch)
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
        process = self._processes.get(sender.task, RankProcess(-1))
        process.closed = request.closed
        if request.history:
            number = self._histories.setdefault(request.history, len(self._histories))
            process.group = number, request.epoch
        elif not request.closed:
            process.group = None
        return supervisor_pb2.EnterReply()
