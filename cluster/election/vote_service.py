"""Drives the election's state machine with a real clock and gRPC.

Appeals go down one stream to each voter: a unary call for each would cost a waiting leader
twice the CPU.
"""

import asyncio
import collections
import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterable
from typing import Any

from ringleader.cluster.election.vote import Answer, Appeal, Election, Kind, Timing
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.server_def import ServerDef
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    InvalidArgumentError,
    PermissionDeniedError,
    RingleaderError,
    UnavailableError,
)
from ringleader.proto import cluster_pb2

SERVICE = cluster_pb2.DESCRIPTOR.services_by_name["Election"]
_CANVASS = SERVICE.methods_by_name["Canvass"]
# An answer to any earlier appeal than these would come too late to count.
_MAX_UNANSWERED = 4
_RESIGNATION_SECONDS = 0.2

_log = logging.getLogger(__name__)


class _Canvasser:
    """One stream to one voter. Only the latest appeal waits to be sent."""

    def __init__(self, first: Appeal) -> None:
        self._next: Appeal | None = first
        self._unanswered: collections.deque[Appeal] = collections.deque()
        self._work = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._next or self._unanswered)

    def send(self, appeal: Appeal) -> None:
        self._next = appeal
        self._work.set()

    async def run(self, call: Any, count: Callable[[Appeal, Answer], None]) -> None:
        writing = loop.spawn(self._write(call))
        try:
            async for reply in call:
                count(self._unanswered.popleft(), Answer(reply.granted, reply.term, reply.settled))
                if self._next:
                    self._work.set()
        finally:
            writing.cancel()

    async def _write(self, call: Any) -> None:
        # If a write fails, the reader learns why.
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while True:
                self._work.clear()
                if (appeal := self._next) and len(self._unanswered) < _MAX_UNANSWERED:
                    self._next = None
                    self._unanswered.append(appeal)
                    kind, term, life = appeal.kind.name, appeal.term, appeal.life
                    await call.write(cluster_pb2.Appeal(kind=kind, term=term, life=life))
                await self._work.wait()


class Elector:
    """The `Arbiter` that is a vote among the cluster's tasks. Use it on the event loop."""

    vacancy = "an election needs a majority of the tasks"

    def __init__(
        self,
        server_def: ServerDef,
        connect: Callable[[str], channels.Channel],
        on_news: Callable[[], None],
    ) -> None:
        self.voters = server_def.cluster.tasks
        self.retired: frozenset[str] = frozenset()
        self._me = server_def.task
        self._others = set(self.voters) - {self._me}
        self._election = Election(
            self._me,
            self.voters,
            server_def.group_leader,
            Timing.among(len(self.voters)),
            time.monotonic(),
            random.Random(),
        )
        self._connect = connect
        self._on_news = on_news
        self._canvassers: dict[str, _Canvasser] = {}
        self._problems: dict[str, str] = {}
        self._absences: dict[str, Backoff] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._alarm = asyncio.get_running_loop().call_later(0, self._tick)
        self._closed = False

    @property
    def leader(self) -> str | None:
        """See `Arbiter.leader`."""
        return self._election.leader(time.monotonic())

    @property
    def term(self) -> int:
        """The number of the latest election that this task knows of."""
        return self._election.term

    async def canvass(self, _: Any, context: channels.Context, sender: Identity) -> None:
        """Serve `Election.Canvass`."""
        if sender.task not in self._others:
            raise PermissionDeniedError("only the cluster's other tasks may stand for election")
        while isinstance(request := await context.read(), cluster_pb2.Appeal):
            if not 0 <= request.kind < len(Kind):
                raise InvalidArgumentError(f"there is no appeal of kind {request.kind}")
            appeal = Appeal(
                Kind(request.kind), sender.task, self._me, request.term, life=request.life
            )
            answer = self._election.answer(appeal, time.monotonic())
            self._act(())
            await context.write(cluster_pb2.Answer(**answer._asdict()))

    async def resign(self) -> None:
        """See `Arbiter.resign`."""
        appeals, patience = self._election.resign(time.monotonic()), Deadline(_RESIGNATION_SECONDS)
        self._act(appeals)
        while appeals and not patience.expired:
            if all(c.is_idle for v, c in self._canvassers.items() if v not in self._absences):
                break
            await asyncio.sleep(0.002)

    async def close(self) -> None:
        """See `Arbiter.close`."""
        self._closed = True
        self._alarm.cancel()
        await loop.cancel(*self._tasks)

    def _tick(self) -> None:
        appeals = self._election.tick(time.monotonic())
        self._set_alarm()
        self._act(appeals)

    def _set_alarm(self) -> None:
        self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_at(self._election.wake_at, self._tick)

    def _act(self, appeals: Iterable[Appeal]) -> None:
        if self._closed:
            return
        # Heartbeats keep putting `wake_at` off, and an early alarm is cheaper than a new one.
        if self._election.wake_at < self._alarm.when():
            self._set_alarm()
        self._on_news()
        for appeal in appeals:
            if appeal.voter in self._canvassers:
                self._canvassers[appeal.voter].send(appeal)
            else:
                self._canvassers[appeal.voter] = _Canvasser(appeal)
                self._tasks.add(task := loop.spawn(self._canvass(appeal.voter)))
                task.add_done_callback(self._tasks.discard)

    async def _canvass(self, voter: str) -> None:
        try:
            async with self._connect(voter) as channel:
                try:
                    await self._canvassers[voter].run(channel.call(_CANVASS), self._count)
                except channels.STREAM_ERRORS as error:
                    self._report(voter, channel.peer.explain(error))
            # Only a leader backs off: a candidate may need this very voter.
            backoff = self._absences.setdefault(voter, Backoff())
            await asyncio.sleep(backoff.pause if self.leader == self._me else 0)
        finally:
            del self._canvassers[voter]

    def _count(self, appeal: Appeal, answer: Answer) -> None:
        self._problems.pop(appeal.voter, None)
        self._absences.pop(appeal.voter, None)
        self._act(self._election.count(appeal, answer, time.monotonic()))

    def _report(self, voter: str, problem: RingleaderError) -> None:
        if self._problems.get(voter) != str(problem):
            self._problems[voter] = str(problem)
            # Tasks come and go, but a refusal is a mistake in someone's configuration.
            ordinary = isinstance(problem, UnavailableError)
            _log.log(logging.DEBUG if ordinary else logging.WARNING, "no vote from %s", problem)
