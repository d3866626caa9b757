"""The service of `ringleader run --min-size`: it hears of each group, and may name the leader."""

import dataclasses
import time
from typing import Any

from ringleader.cluster import loop, rpc, supervision
from ringleader.cluster.address import LOOPBACK
from ringleader.cluster.election import Timing
from ringleader.cluster.handshake import Identity
from ringleader.cluster.membership import messages
from ringleader.cluster.membership.attendant import Attendant
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.settings import Settings
from ringleader.launch.layout import Layout
from ringleader.proto import supervisor_pb2


@dataclasses.dataclass(eq=False)
class Life:
    """One process of one rank."""

    rank: int
    status: int | None = None
    # The latest group that it entered: its lineage's place in order of founding, and its epoch.
    group: tuple[int, int] | None = None


class Supervisor:
    """Serves on loopback from when it is made until it is closed."""

    def __init__(self, layout: Layout, min_size: int, *, arbitrates: bool) -> None:
        self._server_def = ServerDef({"worker": layout.addresses}, task_index=0)
        self._tasks = self._server_def.cluster.tasks
        self._timing = Timing.among(len(self._tasks))
        self._lives: dict[str, Life] = {}
        self._lineages: dict[str, int] = {}
        self._retired: list[str] = []
        self._leader, self._term, self._promised_until = Identity(), 0, 0.0
        self._head_start_ends: float | None = None
        address = f"{LOOPBACK}:{loop.run(self._start(layout.token))}"
        cluster_id = self._server_def.cluster_id
        self.terms = supervision.Supervision(address, cluster_id, min_size, arbitrates)

    def admit(self, rank: int) -> Life:
        """Note that a rank is about to start."""
        life = self._lives[self._tasks[rank]] = Life(rank)
        return life

    def bury(self, rank: int, *, for_good: bool) -> None:
        """Note that a rank has exited, so that nobody need wait for its lease to run out."""
        loop.call_soon(self._bury, self._tasks[rank], for_good)

    def close(self) -> None:
        """Stop serving."""
        loop.run(rpc.stop(self._server))

    async def _start(self, token: str) -> int:
        me = Identity(self._server_def.cluster_id, supervision.LAUNCHER)
        self._server = rpc.new_server(Settings.resolve().client_timeout)
        port = rpc.bind(self._server, [LOOPBACK], 0)
        handlers: dict[str, rpc.Handler] = {"Renew": self._renew, "Enter": self._enter}
        rpc.mount(self._server, supervision.SERVICE, handlers, me, token)
        voter = Attendant(me, self._tasks)
        rpc.mount(self._server, messages.SERVICE, {"Watch": voter.watch}, me, token)
        await self._server.start()
        return port

    def _bury(self, task: str, for_good: bool) -> None:
        if self._leader.task == task:
            self._promised_until = 0.0
        if for_good:
            self._retired.append(task)

    async def _renew(self, _: Any, context: rpc.Context, sender: Identity) -> Any:
        now = time.monotonic()
        self._head_start_ends = self._head_start_ends or now + self._timing.promise
        preferred = sender.task == self._server_def.group_leader
        if now >= self._promised_until and (preferred or self._term or now > self._head_start_ends):
            self._leader, self._term = sender, self._term + 1
        if sender == self._leader:
            self._promised_until = now + self._timing.promise
        # A restarted task must not take the lead of its former life for its own.
        known = sender == self._leader or sender.task != self._leader.task
        return supervisor_pb2.Appointment(
            leader=self._leader.task if known else "", term=self._term, retired=self._retired
        )

    async def _enter(self, entry: Any, context: rpc.Context, sender: Identity) -> Any:
        if life := self._lives.get(sender.task):
            life.group = self._lineages.setdefault(entry.lineage, len(self._lineages)), entry.epoch
        return supervisor_pb2.Entered()
