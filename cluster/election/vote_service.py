"""Runs an `Election` with a real clock and gRPC.

Requests go down one stream to each voter: a unary call for each would cost a waiting leader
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

from ringleader.cluster.election.committees import create_election
from ringleader.cluster.election.vote import VoteKind, VoteReply, VoteRequest
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.disconnects import Disconnect, classify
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
_METHOD = SERVICE.methods_by_name["RequestVote"]
# A reply to any earlier request than these would come too late to count.
_MAX_UNANSWERED = 4
_RESIGNATION_SECONDS = 0.2
# How long a voter whose leader has hung up checks whether its port is closed.
_PROBE_SECONDS = 1.0

_log = logging.getLogger(__name__)


class _VoterStream:
    """One stream to one voter. Only the latest request waits to be sent."""

    def __init__(self, task: asyncio.Task[None]) -> None:
        self.task = task
        self._next: VoteRequest | None = None
        self._unanswered: collections.deque[VoteRequest] = collections.deque()
        self._work = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._next or self._unanswered)

    def send(self, request: VoteRequest) -> None:
        self._next = request
        self._work.set()

    async def run(self, call: Any, on_reply: Callable[[VoteRequest, VoteReply], None]) -> None:
        writing = loop.spawn(self._write(call))
        try:
            async for reply in call:
                request = self._unanswered.popleft()
                vote = VoteReply(reply.granted, reply.term, reply.recovered, reply.bound_for)
                on_reply(request, vote)
                if self._next:
                    self._work.set()
        finally:
            writing.cancel()

    async def _write(self, call: Any) -> None:
        # If a write fails, the reader learns why.
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while True:
                self._work.clear()
                if (request := self._next) and len(self._unanswered) < _MAX_UNANSWERED:
                    self._next = None
                    self._unanswered.append(request)
                    message = cluster_pb2.VoteRequest(
                        kind=request.kind.name,
                        term=request.term,
                        incarnation=request.incarnation,
                        in_committee=request.in_committee,
                    )
                    await call.write(message)
                await self._work.wait()


class VoteElector:
    """The `LeaderElector` that is a vote among the cluster's tasks. Use it on the event loop."""

    def __init__(
        self,
        server_def: ServerDef,
        liveness_timeout: float,
        connect: Callable[[str], channels.Channel],
        on_change: Callable[[], None],
    ) -> None:
        self.voters = server_def.cluster.tasks
        self.retired: frozenset[str] = frozenset()
        self._me = server_def.task
        preferred, now = server_def.group_leader, time.monotonic()
        self._election = create_election(
            self._me, self.voters, preferred, liveness_timeout, now, random.Random()
        )
        self._connect = connect
        self._on_change = on_change
        # By voter and `VoteRequest.in_committee`.
        self._streams: dict[tuple[str, bool], _VoterStream] = {}
        self._dialling = asyncio.Lock()
        self._probes: set[asyncio.Task[None]] = set()
        self._problems: dict[str, str] = {}
        self._backoffs: dict[str, Backoff] = {}
        self._timer = asyncio.get_running_loop().call_later(0, self._tick)
        self._closed = False

    @property
    def leader(self) -> str | None:
        """See `LeaderElector.leader`."""
        return self._election.leader(time.monotonic())

    @property
    def is_elected(self) -> bool:
        """See `LeaderElector.is_elected`."""
        return self._election.is_elected(time.monotonic())

    @property
    def no_leader_reason(self) -> str:
        """See `LeaderElector.no_leader_reason`."""
        if self.is_elected:
            return f"{self._me} is elected, and is waiting for the last leader's lease to end"
        return "an election needs a majority of the tasks"

    @property
    def term(self) -> int:
        """See `LeaderElector.term`."""
        return self._election.term

    async def serve(self, _: Any, context: channels.Context, sender: Identity) -> None:
        """Serve `Election.RequestVote`."""
        if sender.task == self._me or sender.task not in self.voters:
            raise PermissionDeniedError("only the cluster's other tasks may stand for election")
        request = None
        try:
            while isinstance(message := await context.read(), cluster_pb2.VoteRequest):
                request = _decode(message, sender.task, self._me)
                reply = self._on_request(request)
                await context.write(cluster_pb2.VoteReply(**reply._asdict()))
        finally:
            if request and not self._closed:
                self._probes.add(probe := loop.spawn(self._probe(request)))
                probe.add_done_callback(self._probes.discard)

    async def resign(self) -> None:
        """See `LeaderElector.resign`."""
        deadline = Deadline(_RESIGNATION_SECONDS)
        self._send(requests := self._election.resign(time.monotonic()))
        while requests and not deadline.expired:
            if all(s.is_idle for (v, _), s in self._streams.items() if v not in self._backoffs):
                break
            await asyncio.sleep(0.002)

    async def close(self) -> None:
        """See `LeaderElector.close`."""
        self._closed = True
        self._timer.cancel()
        self._election.resign(time.monotonic())
        await loop.cancel(*self._probes, *(stream.task for stream in self._streams.values()))

    def _tick(self) -> None:
        requests = self._election.tick(time.monotonic())
        self._set_timer()
        self._send(requests)

    def _set_timer(self) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_at(self._election.wake_at, self._tick)

    def _send(self, requests: Iterable[VoteRequest]) -> None:
        if self._closed:
            return
        # Heartbeats keep putting `wake_at` off, and an early timer is cheaper than a new one.
        if self._election.wake_at < self._timer.when():
            self._set_timer()
        self._on_change()
        for request in requests:
            if (key := (request.voter, request.in_committee)) not in self._streams:
                self._streams[key] = _VoterStream(loop.spawn(self._run_stream(key)))
            self._streams[key].send(request)

    async def _probe(self, last: VoteRequest) -> None:
        """Tell the election if the sender's port refuses a connection.

        A stream may end for many reasons, and a dying process may close its port a moment later.
        """
        backoff = Backoff()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                while self._election.is_bound_by(last, time.monotonic()):
                    async with self._connect(last.sender) as channel:
                        try:
                            await channel.call(_METHOD).read()
                        except channels.STREAM_ERRORS as error:
                            if classify(error) is Disconnect.REFUSED:
                                self._election.on_refusal(last, time.monotonic())
                                self._send(())
                                return
                    await asyncio.sleep(backoff.pause)

    async def _run_stream(self, key: tuple[str, bool]) -> None:
        voter, _ = key
        try:
            # One at each turn of the loop, or a thousand handshakes would hold up the heartbeats.
            async with self._dialling:
                await asyncio.sleep(0)
            async with self._connect(voter) as channel:
                try:
                    await self._streams[key].run(channel.call(_METHOD), self._on_reply)
                except channels.STREAM_ERRORS as error:
                    self._log_problem(voter, channel.peer.explain(error))
            # Only a leader backs off: a candidate may need this very voter.
            backoff = self._backoffs.setdefault(voter, Backoff())
            await asyncio.sleep(backoff.pause if self.is_elected else 0)
        finally:
            del self._streams[key]

    def _on_request(self, request: VoteRequest) -> VoteReply:
        reply = self._election.on_request(request, time.monotonic())
        self._send(())
        return reply

    def _on_reply(self, request: VoteRequest, reply: VoteReply) -> None:
        self._problems.pop(request.voter, None)
        self._backoffs.pop(request.voter, None)
        # If the lease has run out, that must be seen before this reply renews it.
        self._on_change()
        self._send(self._election.on_reply(request, reply, time.monotonic()))

    def _log_problem(self, voter: str, problem: RingleaderError) -> None:
        if self._problems.get(voter) != str(problem):
            self._problems[voter] = str(problem)
            # Tasks come and go, but a refusal is a mistake in someone's configuration.
            ordinary = isinstance(problem, UnavailableError)
            _log.log(logging.DEBUG if ordinary else logging.WARNING, "no vote from %s", problem)


def _decode(message: cluster_pb2.VoteRequest, sender: str, voter: str) -> VoteRequest:
    if not 0 <= message.kind < len(VoteKind):
        raise InvalidArgumentError(f"there is no vote request of kind {message.kind}")
    kind, incarnation = VoteKind(message.kind), message.incarnation
    return VoteRequest(kind, sender, voter, message.term, 0.0, incarnation, message.in_committee)
