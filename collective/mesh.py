"""One member's links to the rest of its group, and what their control streams say of its health.

Links are made when first needed. A failure spreads along the control streams, so every member
raises the root cause rather than the loss of the neighbour who told it.
"""

import asyncio
import collections
import enum
import functools
import logging
import math
from typing import Any, NamedTuple

from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.engine.lanes import CollectiveLane, Lane
from ringleader.collective.health import diagnosis
from ringleader.collective.health.recorder import FlightRecorder
from ringleader.collective.transport import negotiation, shm
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.collective.transport.link import Link
from ringleader.core import locks
from ringleader.core.encoding import decode_error, encode_error
from ringleader.core.errors import (
    AbortedError,
    DeadlineExceededError,
    PeerLostError,
    PermissionDeniedError,
    RingleaderError,
    translate,
)
from ringleader.core.text import listing, printable
from ringleader.proto.data_plane_pb2 import GoAway, Hello
from ringleader.proto.recorder_pb2 import Participant

# A rank may finish its last call and exit while what it sent is still on its way. So for this many
# seconds a death does not break the group, and a link from a rank that has left may yet arrive.
_GRACE = 0.3
_VERDICT_TIMEOUT = _GRACE + 1
_DIAGNOSIS_TIMEOUT = 5.0
_MAX_EXPLAINED = 8

_log = logging.getLogger(__name__)


class GroupSpec(NamedTuple):
    """What every member knows of a group before they meet."""

    id: str
    # Its name in a status report or a trace.
    label: str
    peers: list[channels.Peer]
    # Only the groups from `init` and `regroup` have one.
    epoch: int | None = None


class Traffic(enum.Enum):
    """What a link is for. The lower rank of a pair dials it."""

    COLLECTIVES = Hello.COLLECTIVE
    MESSAGES = Hello.MESSAGES


class Mesh:
    """Make it on the event loop. The methods that are not coroutines may be called anywhere."""

    def __init__(self, plane: DataPlane, spec: GroupSpec, rank: int) -> None:
        self.plane = plane
        self.group = spec.id
        self.rank = rank
        self.peers = spec.peers
        self.recorder = FlightRecorder(plane.recorder, spec.label, spec.epoch)
        self.failure: RingleaderError | None = None
        self.regrouping = False
        # For each rank that has left in good order, the error for a call that needs it.
        self.departed: dict[int, RingleaderError] = {}
        # The number of the last collective that can still succeed.
        self.last_call: float = math.inf
        # Set while what this member does is in vain unless its next collective can succeed.
        self.needs_next_call = False

        self._links: dict[Traffic, dict[int, Link]] = {traffic: {} for traffic in Traffic}
        self._lanes: dict[Traffic, Lane] = {}
        self._health = locks.Condition()
        self._departure: RingleaderError | None = None
        self._formed = False
        # A failure that struck another member after it had formed, and before this one has.
        self._postponed: RingleaderError | None = None
        self._dialled: set[tuple[int, int]] = set()
        self._attempts: set[asyncio.Task[None]] = set()
        # How many links to each rank are being agreed.
        self._negotiating: collections.Counter[int] = collections.Counter()
        self._listening: dict[asyncio.Task[None], channels.Peer] = {}
        self._diagnosis: asyncio.Task[None] | None = None
        self._goaway: asyncio.Future[GoAway] = asyncio.get_running_loop().create_future()

    def adopt(self, collectives: CollectiveLane, messages: Lane) -> None:
        """Take the lanes that will use the links, and start answering other members."""
        self._collectives = collectives
        self._lanes = {Traffic.COLLECTIVES: collectives, Traffic.MESSAGES: messages}
        self.recorder.lanes = [collectives, messages]
        self.plane.create_communicator(self.group, self.rank, self)

    @property
    def calls(self) -> int:
        """The number of the latest collective to begin. Forming the group is call 0."""
        return self._collectives.calls

    @property
    def has_messages_in_flight(self) -> bool:
        """Whether this host still holds bytes of a message for a rank that can take them."""
        links = self._links[Traffic.MESSAGES].copy().items()
        return not self.failure and any(r not in self.departed and link.unsent for r, link in links)

    @property
    def transports(self) -> set[str]:
        """The transports of the links so far."""
        return {link.transport for links in self._links.values() for link in [*links.values()]}

    def describe(self, rank: int) -> str:
        """Name a member in a message."""
        return f"rank {rank} ({self.peers[rank].name})"

    def account(self) -> Participant:
        """Say what this member is doing."""
        account = Participant(
            group=self.group,
            rank=self.rank,
            tasks=[self._name_here(peer) for peer in self.peers],
            transports=sorted(self.transports),
            failure=printable(str(self.failure or "")),
        )
        self.recorder.describe(account)
        return account

    def connect(self, traffic: Traffic, rank: int) -> None:
        """Begin making a link, if that has not begun."""
        asking = Hello.CALL_BACK if traffic is Traffic.MESSAGES else Hello.WATCH
        loop.call_soon(self._dial, traffic.value if self.rank < rank else asking, rank)

    def fail(self, error: RingleaderError, *, between_calls: bool = False) -> RingleaderError:
        """Break the group on every member, and return a copy of the root cause.

        With `between_calls`, the others may still finish the calls that this member has made.
        """
        calls = self.calls if between_calls and self.calls >= 0 else None
        with self._health:
            if self.failure is None:
                self.failure, self.last_call = error.reworded(), -math.inf
                self._health.notify_all()
                words = GoAway(error=encode_error(error), calls=calls, formed=self._formed)
                loop.call_soon(self._leave, words)
                for lane in self._lanes.values():
                    lane.interrupt()
            return self.failure.reworded()

    def finish_bootstrap(self) -> None:
        """Note that the group has formed, so that `init` returns on every rank or on none."""
        with self._health:
            self._formed = True
            if self._postponed:
                self.fail(self._postponed)

    def abort(self, reason: str) -> RingleaderError:
        """Break the group because of something that this member did, and return the root cause."""
        return self.fail(AbortedError(f"{self.describe(self.rank)} {reason}"))

    def refusal(self) -> RingleaderError:
        """Return why a call past `last_call` cannot be made."""
        cause = self.failure or self._departure
        assert cause is not None
        return self.fail(cause)

    def time_out(self, timeout: float, awaited: list[int], number: int | None) -> RingleaderError:
        """Break the group because a call ran out of time, once we know what the others are doing.

        `number` is that of the collective, or None for a message.
        """

        async def diagnose() -> None:
            cluster_client = self.plane.control_plane.cluster_client
            late = await diagnosis.find_laggards(
                cluster_client, self.peers, self.group, number, awaited
            )
            self.fail(self._overdue(timeout, list(late) or awaited, late))

        def start() -> None:
            if not (self._diagnosis or self._goaway.done()):
                self._diagnosis = loop.spawn(diagnose())
                self._attempts.add(self._diagnosis)

        loop.call_soon(start)
        with self._health:
            self._health.wait_for(lambda: self.failure, _DIAGNOSIS_TIMEOUT)
        return self.fail(self._overdue(timeout, awaited, {}))

    def lose(self, rank: int) -> RingleaderError:
        """Break the group because a link that it needs has closed, and return the root cause."""
        # A socket cannot say why it closed, but its control stream is about to.
        with self._health:
            self._health.wait_for(lambda: self.failure or rank in self.departed, _VERDICT_TIMEOUT)
        return self.fail(self._postponed or self.departed.get(rank) or self.peers[rank].lost())

    def blame(self, error: Exception) -> RingleaderError:
        """Break the group because of an error in this member, and return the root cause."""
        cause = translate(error)
        return self.fail(cause.reworded(f"{self.describe(self.rank)}: {cause}"))

    async def close(self) -> None:
        """Tell the others, and release every link. The lanes must have closed."""
        self._leave(GoAway(calls=max(self.calls, 0), regrouping=self.regrouping))
        self.plane.forget(self.group, self.rank)
        if not (self.failure or self.regrouping):
            for stream, peer in self._listening.items():
                self.plane.owe(stream, peer)
        for links in self._links.values():
            while links:
                links.popitem()[1].close()

    async def accept(self, line: ControlStream, hello: Hello, sender: Identity) -> None:
        """Take a stream that another member opened."""
        rank = hello.from_rank
        if rank >= len(self.peers) or not self.peers[rank].identity.admits(sender):
            raise PermissionDeniedError(f"the caller is not rank {rank} of this group")
        line.peer = self.peers[rank]
        if hello.purpose == Hello.CALL_BACK:
            self._dial(Hello.MESSAGES, rank)
        if hello.purpose in (Hello.WATCH, Hello.CALL_BACK):
            await self._hold(line)
            return
        self._negotiating[rank] += 1
        try:
            await self.plane.answer(line, shm.capacity_in_group(len(self.peers)))
        finally:
            self._negotiating[rank] -= 1
        # If the dialler gave up, our own watch on it will tell us why.
        if line.link is not None:
            # A server is patient with its callers, so only our own dial notices a freeze in time.
            self._dial(Hello.WATCH, rank)
            await self._keep(hello.purpose, rank, line)

    def _name_here(self, peer: channels.Peer) -> str:
        """Return what this task's own cluster calls a peer, whatever a client does."""
        ours = peer.identity.cluster_id == self.plane.control_plane.identity.cluster_id
        return peer.identity.task if ours else f"the worker at {peer.address}"

    def _decode_failure(self, goaway: GoAway) -> RingleaderError:
        cause = decode_error(goaway.error)
        if isinstance(cause, PeerLostError) and self.peers[self.rank].name in cause.tasks:
            return cause.reworded(f"the other ranks have given this one up: {cause}")
        return cause

    def _overdue(
        self, timeout: float, late: list[int], whereabouts: dict[int, str]
    ) -> RingleaderError:
        names = listing(map(self.describe, late)) or "its peers"
        known = [*whereabouts.items()][:_MAX_EXPLAINED]
        details = "".join(f"\n  rank {rank} {doing}" for rank, doing in known)
        me = self.describe(self.rank)
        return DeadlineExceededError(f"{me} waited {timeout:g} s for {names}{details}")

    def _dial(self, purpose: Hello.Purpose, rank: int) -> None:
        if (purpose, rank) in self._dialled or self._goaway.done():
            return
        self._dialled.add((purpose, rank))
        hello = Hello(purpose=purpose, group=self.group, from_rank=self.rank, to_rank=rank)
        control_plane = self.plane.control_plane

        async def keep(line: ControlStream) -> None:
            self._attempts.discard(dialling)
            self._negotiating[rank] -= 1
            await self._keep(purpose, rank, line)

        self._negotiating[rank] += 1
        peer = self.peers[rank]
        dialling = loop.spawn(
            negotiation.dial(peer, hello, control_plane.identity, control_plane.settings, keep)
        )
        self._attempts.add(dialling)
        self.plane.track(dialling)

    async def _keep(self, purpose: Hello.Purpose, rank: int, line: ControlStream) -> None:
        line.ended.add_done_callback(functools.partial(self._judge, rank))
        if (link := line.link) is not None:
            links = self._links[traffic := Traffic(purpose)]
            if self._goaway.done() or rank in links:
                link.close()
            else:
                links[rank] = link
                self._lanes[traffic].attach(rank, link)
        await self._hold(line)

    async def _hold(self, line: ControlStream) -> None:
        """Keep a stream open until either end leaves."""
        listening = loop.spawn(line.listen())
        self.plane.track(listening)
        self._listening[listening] = line.peer
        try:
            ends: list[asyncio.Future[Any]] = [listening, self._goaway]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self._goaway.done():
                await line.part(self._goaway.result())
        finally:
            del self._listening[listening]
            listening.cancel()

    def _judge(self, rank: int, ended: asyncio.Future[GoAway | RingleaderError]) -> None:
        verdict, later = ended.result(), asyncio.get_running_loop().call_later
        if self._goaway.done():
            return
        if isinstance(verdict, RingleaderError):
            later(_GRACE, lambda: rank in self.departed or self.fail(verdict))
        elif not verdict.HasField("calls"):
            with self._health:
                if verdict.formed and not self._formed:
                    self._postponed = self._postponed or self._decode_failure(verdict)
                else:
                    self.fail(self._decode_failure(verdict))
        else:
            self._note_departure(rank, verdict)
            later(_GRACE, self._stop_expecting, rank)

    def _note_departure(self, rank: int, goaway: GoAway) -> None:
        """A member that has left disturbs only the calls that it did not make."""
        cause: RingleaderError = PeerLostError(
            f"{self.describe(rank)} left the group after {goaway.calls} of its collectives"
            + ", to regroup" * goaway.regrouping,
            tasks=[self.peers[rank].name],
        )
        if goaway.HasField("error"):
            cause = decode_error(goaway.error)
        with self._health:
            self.departed[rank] = cause
            self._health.notify_all()
            if goaway.calls < self.last_call:
                self._departure, self.last_call = cause, goaway.calls
                self._collectives.limit(goaway.calls)
        self._lanes[Traffic.MESSAGES].detach(rank, False)
        if self.calls + self.needs_next_call > self.last_call:
            self.refusal()

    def _stop_expecting(self, rank: int) -> None:
        if self._negotiating[rank] and not self._goaway.done():
            # Its end of that link may have been ready first, and have carried a message.
            asyncio.get_running_loop().call_later(_GRACE, self._stop_expecting, rank)
        else:
            for lane in self._lanes.values():
                lane.detach(rank, True)

    def _leave(self, goaway: GoAway) -> None:
        if not self._goaway.done():
            self._goaway.set_result(goaway)
            self.plane.withdraw(self.group, self.rank, goaway)
            while self._attempts:
                self._attempts.pop().cancel()
            if goaway.HasField("error"):
                me, label = self.describe(self.rank), self.recorder.label
                _log.info("%s: %s is broken: %s", me, label, goaway.error.message)
