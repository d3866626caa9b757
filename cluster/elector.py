"""Drives the election's state machine with a real clock and gRPC."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Iterable
from typing import Any

from ringleader.cluster import loop, rpc
from ringleader.cluster.election import Answer, Appeal, Election, Kind, Timing
from ringleader.cluster.handshake import Identity
from ringleader.cluster.server_def import ServerDef
from ringleader.core.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    PermissionDeniedError,
    RingleaderError,
    UnavailableError,
)
from ringleader.proto import cluster_pb2

SERVICE = cluster_pb2.DESCRIPTOR.services_by_name["Election"]
_CANVASS = SERVICE.methods_by_name["Canvass"]

_log = logging.getLogger(__name__)


class Elector:
    """The `Arbiter` that is a vote among the cluster's tasks. Use it on the event loop."""

    def __init__(
        self,
        server_def: ServerDef,
        connect: Callable[[str], rpc.Channel],
        on_news: Callable[[], None],
    ) -> None:
        self.voters = voters = server_def.cluster.tasks
        self.retired: frozenset[str] = frozenset()
        self._me = server_def.task
        self._voters = set(voters)
        self._timing = Timing.among(len(voters))
        self._on_news = on_news
        self._election = Election(
            self._me,
            voters,
            server_def.group_leader,
            self._timing,
            time.monotonic(),
            random.Random(),
        )
        self._connect = connect
        self._channels: dict[str, rpc.Channel] = {}
        self._problems: dict[str, str] = {}
        self._tasks: set[asyncio.Task[None]] = {loop.spawn(self._keep_time())}

    @property
    def leader(self) -> str | None:
        """The leader's task, or None during an election."""
        return self._election.leader(time.monotonic())

    @property
    def term(self) -> int:
        """The number of the latest election that this task knows of."""
        return self._election.term

    async def canvass(self, request: Any, context: rpc.Context, sender: Identity) -> Any:
        """Serve `Election.Canvass`."""
        if sender.task not in self._voters or sender.task == self._me:
            raise PermissionDeniedError("only the cluster's other tasks may stand for election")
        if request.kind not in list(Kind):
            raise InvalidArgumentError(f"there is no appeal of kind {request.kind}")
        appeal = Appeal(Kind(request.kind), sender.task, self._me, request.term)
        answer = self._election.answer(appeal, time.monotonic())
        self._on_news()
        return cluster_pb2.Answer(granted=answer.granted, term=answer.term, settled=answer.settled)

    async def close(self) -> None:
        """Stop taking part."""
        await loop.cancel(*self._tasks)
        for channel in self._channels.values():
            await channel.close()

    async def _keep_time(self) -> None:
        while True:
            self._send(self._election.tick(time.monotonic()))
            # An answer may bring `wake_at` forward, though never by more than a heartbeat.
            remaining = self._election.wake_at - time.monotonic()
            await asyncio.sleep(min(remaining, self._timing.heartbeat))

    def _send(self, appeals: Iterable[Appeal]) -> None:
        self._on_news()
        for appeal in appeals:
            task = loop.spawn(self._deliver(appeal))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _deliver(self, appeal: Appeal) -> None:
        if appeal.voter not in self._channels:
            self._channels[appeal.voter] = self._connect(appeal.voter)
        channel = self._channels[appeal.voter]
        request = cluster_pb2.Appeal(kind=appeal.kind.name, term=appeal.term)
        try:
            reply = await channel.call(_CANVASS, request, timeout=self._timing.lease)
        except rpc.STREAM_ERRORS as error:
            problem = channel.peer.explain(error)
            self._report(appeal.voter, problem)
            if (
                isinstance(problem, UnavailableError)
                and self._channels.get(appeal.voter) is channel
            ):
                await self._channels.pop(appeal.voter).close()
        else:
            self._problems.pop(appeal.voter, None)
            answer = Answer(reply.granted, reply.term, reply.settled)
            self._send(self._election.count(appeal, answer, time.monotonic()))

    def _report(self, voter: str, problem: RingleaderError) -> None:
        if self._problems.get(voter) != str(problem):
            self._problems[voter] = str(problem)
            # Tasks come and go, but a refusal is a mistake in someone's configuration.
            ordinary = isinstance(problem, UnavailableError | DeadlineExceededError)
            _log.log(logging.DEBUG if ordinary else logging.WARNING, "cannot canvass %s", problem)
