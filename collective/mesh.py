"""One member's links to the rest of its group, and what their lifelines say of the group's health.

Links are made when first needed. A failure spreads from lifeline to lifeline, so every member
raises the root cause rather than the loss of the neighbour who told it.
"""

import asyncio
import collections
import enum
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ringleader.cluster import loop, rpc
from ringleader.cluster.handshake import Identity
from ringleader.collective import inquiry
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.recorder import Logbook
from ringleader.collective.transport import negotiation
from ringleader.collective.transport.lifeline import Lifeline
from ringleader.collective.transport.link import Link
from ringleader.collective.transport.wire import LinkClosed, Wire
from ringleader.core import locks
from ringleader.core.deadline import Deadline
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
from ringleader.proto.data_plane_pb2 import Farewell, Hello
from ringleader.proto.recorder_pb2 import Participant

# A rank may finish its last call and exit while what it sent is still on its way. So for this many
# seconds a death does not break the group, and a link from a rank that has left may yet arrive.
_GRACE = 0.3
_VERDICT_TIMEOUT = _GRACE + 1
_INQUIRY_TIMEOUT = 5.0
_MAX_EXPLAINED = 8

_log = logging.getLogger(__name__)


class Charter(NamedTuple):
    """What every member knows of a group before they meet."""

    id: str
    # Its name in a status report or a trace.
    label: str
    peers: list[rpc.Peer]
    # Only the groups from `init` and `regroup` have one.
    epoch: int | None = None


class Lane(enum.Enum):
    """What a link is for. For collectives the lower rank dials, and for messages the sender."""

    COLLECTIVE = enum.auto()
    OUTGOING = enum.auto()
    INCOMING = enum.auto()


class Mesh:
    """Make it on the event loop. The methods that are not coroutines may be called anywhere."""

    def __init__(self, plane: DataPlane, charter: Charter, rank: int) -> None:
        self.plane = plane
        self.group = charter.id
        self.rank = rank
        self.peers = charter.peers
        self.logbook = Logbook(plane.recorder, charter.label, charter.epoch)
        self.failure: RingleaderError | None = None
        self.regrouping = False
        # For each rank that has left in good order, the error for a call that needs it.
        self.departed: dict[int, RingleaderError] = {}
        # Functions that end this member's waits.
        self.interrupts: list[Callable[[], None]] = []
        # The number of the latest collective, and of the last one that can still succeed.
        self.calls = -1  # Assembling the group is call 0.
        self.last_call: float = math.inf
        # Set while what this member does is in vain unless its next collective can succeed.
        self.needs_next_call = False

        self._links: dict[Lane, dict[int, Link]] = {lane: {} for lane in Lane}
        self._wires: list[Wire] = []
        self._health = locks.Condition()
        self._departure: RingleaderError | None = None
        self._assembled = False
        # A failure that struck another member after it had assembled, and before this one has.
        self._postponed: RingleaderError | None = None
        self._unreachable: set[int] = set()
        self._wanted: set[tuple[Lane, int]] = set()
        self._dialled: set[tuple[int, int]] = set()
        self._attempts: set[asyncio.Task[None]] = set()
        # How many links to each rank are being agreed.
        self._opening: collections.Counter[int] = collections.Counter()
        self._listening: dict[asyncio.Task[None], rpc.Peer] = {}
        self._inquiry: asyncio.Task[None] | None = None
        self._farewell: asyncio.Future[Farewell] = asyncio.get_running_loop().create_future()
        plane.enrol(charter.id, rank, self)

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
        self.logbook.describe(account)
        return account

    def new_wire(self, lane: Lane) -> Wire:
        """Return a wire over a lane's links, which a failure interrupts and `close` releases."""
        wire = Wire(self._links[lane], functools.partial(self.connect, lane))
        with self._health:
            self._wires.append(wire)
            self.interrupts.append(wire.interrupt)
            if self.failure:
                wire.interrupt()
        return wire

    def connect(self, lane: Lane, rank: int) -> None:
        """Begin making a link, if that has not begun."""
        if rank in self._unreachable:
            raise LinkClosed(rank)
        if (lane, rank) not in self._wanted:
            self._wanted.add((lane, rank))
            loop.call_soon(self._attempt, lane, rank)

    def fail(self, error: RingleaderError, *, between_calls: bool = False) -> RingleaderError:
        """Break the group on every member, and return a copy of the root cause.

        With `between_calls`, the others may still finish the calls that this member has made.
        """
        calls = self.calls if between_calls and self.calls >= 0 else None
        with self._health:
            if self.failure is None:
                self.failure, self.last_call = error.reworded(), -math.inf
                self._health.notify_all()
                words = Farewell(error=encode_error(error), calls=calls, assembled=self._assembled)
                loop.call_soon(self._leave, words)
                for interrupt in self.interrupts:
                    interrupt()
            return self.failure.reworded()

    def finish_assembly(self) -> None:
        """Note that the group has formed, so that `init` returns on every rank or on none."""
        with self._health:
            self._assembled = True
            if self._postponed:
                self.fail(self._postponed)

    def abort(self, reason: str) -> None:
        """Break the group because of something that this member did."""
        self.fail(AbortedError(f"{self.describe(self.rank)} {reason}"))

    def refusal(self) -> RingleaderError:
        """Return why a call past `last_call` cannot be made."""
        cause = self.failure or self._departure
        assert cause is not None
        return self.fail(cause)

    def expire(self, deadline: Deadline, awaited: list[int], number: int | None) -> None:
        """Break the group because a call ran out of time, once we know what the others are doing.

        `number` is that of the collective, or None for a message. It does not block.
        """

        async def inquire() -> None:
            surveyor = self.plane.node.surveyor
            late = await inquiry.find_laggards(surveyor, self.peers, self.group, number, awaited)
            self.fail(self._overdue(deadline, list(late) or awaited, late))

        def start() -> None:
            if not (self._inquiry or self._farewell.done()):
                self._inquiry = loop.spawn(inquire())
                self._attempts.add(self._inquiry)

        loop.call_soon(start)

    def has_left(self, rank: int) -> bool:
        """Wait to learn whether a member whose link has closed left in good order."""
        # A socket cannot say why it closed, but its lifeline is about to.
        with self._health:
            self._health.wait_for(lambda: self.failure or rank in self.departed, _VERDICT_TIMEOUT)
            return not self.failure and rank in self.departed

    def blame(
        self, error: Exception, deadline: Deadline, awaited: list[int], number: int | None = None
    ) -> RingleaderError:
        """Break the group because a wait raised `error`, and return the root cause."""
        if isinstance(error, LinkClosed):
            self.has_left(rank := error.rank)
            return self.fail(self._postponed or self.departed.get(rank) or self.peers[rank].lost())
        if type(error) is TimeoutError:
            self.expire(deadline, awaited, number)
            with self._health:
                self._health.wait_for(lambda: self.failure, _INQUIRY_TIMEOUT)
            return self.fail(self._overdue(deadline, awaited, {}))
        cause = translate(error)
        return self.fail(cause.reworded(f"{self.describe(self.rank)}: {cause}"))

    async def close(self) -> None:
        """Say farewell and release every link. No call may be running."""
        self._leave(Farewell(calls=max(self.calls, 0), regrouping=self.regrouping))
        self.plane.forget(self.group, self.rank)
        if not (self.failure or self.regrouping):
            for stream, peer in self._listening.items():
                self.plane.owe(stream, peer)
        with self._health:
            self.interrupts = []
        while self._wires:
            self._wires.pop().close()
        for links in self._links.values():
            while links:
                links.popitem()[1].close()

    async def accept(self, line: Lifeline, hello: Hello, sender: Identity) -> None:
        """Take a stream that another member opened."""
        rank = hello.from_rank
        if rank >= len(self.peers) or not self.peers[rank].identity.admits(sender):
            raise PermissionDeniedError(f"the caller is not rank {rank} of this group")
        line.peer = self.peers[rank]
        if hello.purpose == Hello.WATCH:
            await self._hold(line)
            return
        self._opening[rank] += 1
        try:
            await self.plane.answer(line)
        finally:
            self._opening[rank] -= 1
        # If the dialler gave up, our own watch on it will tell us why.
        if line.link is not None:
            lane = Lane.INCOMING if hello.purpose == Hello.MESSAGES else Lane.COLLECTIVE
            # A server is patient with its callers, so only our own dial notices a freeze in time.
            self._attempt(lane, rank)
            await self._keep(lane, rank, line)

    def _name_here(self, peer: rpc.Peer) -> str:
        """Return what this task's own cluster calls a peer, whatever a client does."""
        ours = peer.identity.cluster_id == self.plane.node.identity.cluster_id
        return peer.identity.task if ours else f"the worker at {peer.address}"

    def _decode_failure(self, farewell: Farewell) -> RingleaderError:
        cause = decode_error(farewell.error)
        if isinstance(cause, PeerLostError) and self.peers[self.rank].name in cause.tasks:
            return cause.reworded(f"the other ranks have given this one up: {cause}")
        return cause

    def _overdue(
        self, deadline: Deadline, late: list[int], whereabouts: dict[int, str]
    ) -> RingleaderError:
        names = listing(map(self.describe, late)) or "its peers"
        known = [*whereabouts.items()][:_MAX_EXPLAINED]
        details = "".join(f"\n  rank {rank} {doing}" for rank, doing in known)
        me = self.describe(self.rank)
        return DeadlineExceededError(f"{me} waited {deadline} for {names}{details}")

    def _attempt(self, lane: Lane, rank: int) -> None:
        purpose = Hello.MESSAGES if lane is Lane.OUTGOING else Hello.WATCH
        if lane is Lane.COLLECTIVE and self.rank < rank:
            purpose = Hello.COLLECTIVE
        if (purpose, rank) in self._dialled or self._farewell.done():
            return
        self._dialled.add((purpose, rank))
        hello = Hello(purpose=purpose, group=self.group, from_rank=self.rank, to_rank=rank)
        node = self.plane.node

        async def keep(line: Lifeline) -> None:
            self._attempts.discard(dialling)
            self._opening[rank] -= 1
            await self._keep(lane, rank, line)

        self._opening[rank] += 1
        peer = self.peers[rank]
        dialling = loop.spawn(negotiation.dial(peer, hello, node.identity, node.settings, keep))
        self._attempts.add(dialling)
        self.plane.track(dialling)

    async def _keep(self, lane: Lane, rank: int, line: Lifeline) -> None:
        line.ended.add_done_callback(functools.partial(self._judge, rank))
        if line.link is not None and (self._farewell.done() or rank in self._links[lane]):
            line.link.close()
        elif line.link is not None:
            self._links[lane][rank] = line.link
            self._wake()
        await self._hold(line)

    async def _hold(self, line: Lifeline) -> None:
        """Keep a stream open until either end leaves."""
        listening = loop.spawn(line.listen())
        self.plane.track(listening)
        self._listening[listening] = line.peer
        try:
            ends: list[asyncio.Future[Any]] = [listening, self._farewell]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self._farewell.done():
                await line.part(self._farewell.result())
        finally:
            del self._listening[listening]
            listening.cancel()

    def _judge(self, rank: int, ended: asyncio.Future[Farewell | RingleaderError]) -> None:
        verdict, later = ended.result(), asyncio.get_running_loop().call_later
        if self._farewell.done():
            return
        if isinstance(verdict, RingleaderError):
            later(_GRACE, lambda: rank in self.departed or self.fail(verdict))
        elif not verdict.HasField("calls"):
            with self._health:
                if verdict.assembled and not self._assembled:
                    self._postponed = self._postponed or self._decode_failure(verdict)
                else:
                    self.fail(self._decode_failure(verdict))
        else:
            self._note_departure(rank, verdict)
            later(_GRACE, self._stop_expecting, rank)

    def _note_departure(self, rank: int, farewell: Farewell) -> None:
        """A member that has left disturbs only the calls that it did not make."""
        cause: RingleaderError = PeerLostError(
            f"{self.describe(rank)} left the group after {farewell.calls} of its collectives"
            + ", to regroup" * farewell.regrouping,
            tasks=[self.peers[rank].name],
        )
        if farewell.HasField("error"):
            cause = decode_error(farewell.error)
        with self._health:
            self.departed[rank] = cause
            self._health.notify_all()
            if farewell.calls < self.last_call:
                self._departure, self.last_call = cause, farewell.calls
        if self.calls + self.needs_next_call > self.last_call:
            self.refusal()

    def _stop_expecting(self, rank: int) -> None:
        if self._opening[rank] and not self._farewell.done():
            # Its end of that link may have been ready first, and have carried a message.
            asyncio.get_running_loop().call_later(_GRACE, self._stop_expecting, rank)
        else:
            self._unreachable.add(rank)
            self._wake()

    def _wake(self) -> None:
        for wire in self._wires:
            wire.wake()

    def _leave(self, farewell: Farewell) -> None:
        if not self._farewell.done():
            self._farewell.set_result(farewell)
            self.plane.withdraw(self.group, self.rank, farewell)
            while self._attempts:
                self._attempts.pop().cancel()
            if farewell.HasField("error"):
                me, label = self.describe(self.rank), self.logbook.label
                _log.info("%s: %s is broken: %s", me, label, farewell.error.message)
