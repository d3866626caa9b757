"""One rank's links to the rest of its group: feeds events to a `MeshState`, and does what it says.

Any thread may feed an event, through `_handle`, which holds a lock for that event alone, and may
read the state's public fields. Streams and tasks belong to the event loop.
"""

import asyncio
import enum
import logging
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.engine.lanes import CollectiveLane, Lane, Outcome
from ringleader.collective.health import diagnosis
from ringleader.collective.health.recorder import FlightRecorder
from ringleader.collective.mesh import mesh_state
from ringleader.collective.mesh.data_plane import DataPlane
from ringleader.collective.transport import negotiation, shm
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.core.errors import (
    AbortedError,
    DataLossError,
    PermissionDeniedError,
    RingleaderError,
    translate,
)
from ringleader.core.process import locks
from ringleader.core.text import printable
from ringleader.proto.data_plane_pb2 import GoAway, Hello
from ringleader.proto.recorder_pb2 import RankStatus

_log = logging.getLogger(__name__)


class GroupSpec(NamedTuple):
    """What every rank knows of a group before it forms."""

    id: str
    # Its name in a status report or a trace.
    label: str
    peers: list[channels.Peer]
    # Only the groups from `init` and `regroup` have one.
    epoch: int | None = None


class Traffic(enum.Enum):
    """What a link is for."""

    COLLECTIVES = Hello.COLLECTIVE
    MESSAGES = Hello.MESSAGES


class Mesh:
    """Make it on the event loop. The methods that are not coroutines may be called anywhere."""

    def __init__(self, plane: DataPlane, spec: GroupSpec, rank: int) -> None:
        self.plane, self.group, self.rank, self.peers = plane, spec.id, rank, spec.peers
        self.recorder = FlightRecorder(plane.recorder, spec.label, spec.epoch)
        self.state = mesh_state.MeshState(rank, spec.peers)
        self.describe = self.state.describe
        # The caller's to set. With the second, a departure that dooms the next collective breaks
        # the group at once.
        self.regrouping = self.needs_next_call = False
        self._changed = locks.Condition()
        # The tasks that leaving will cancel: the diagnosis, and dials that have no link yet.
        self._attempts: set[Any] = set()
        self._goaway: asyncio.Future[GoAway] = asyncio.get_running_loop().create_future()

    def start(self, collectives: CollectiveLane, messages: Lane) -> None:
        """Take the lanes that will use the links, and begin answering other ranks."""
        self._collectives, self._messages = collectives, messages
        self._lanes = self.recorder.lanes = [collectives, messages]
        self.plane.add(self)

    @property
    def failure(self) -> RingleaderError | None:
        """The root cause, if the group is broken."""
        return self.state.failure

    @property
    def calls(self) -> int:
        """The number of the latest collective to begin. Forming the group is call 0."""
        return self._collectives.calls

    @property
    def _finished(self) -> int:
        """The number of a collective that has surely ended here."""
        # In this order, so that a call that begins or fails meanwhile is not counted.
        calls, lane = self.calls, self._collectives
        return calls - bool(lane.pending(1) or lane.failure()[0])

    @property
    def has_messages_in_flight(self) -> bool:
        """Whether this host still holds bytes of a message for a rank that can take them."""
        return not self.failure and any(
            purpose == Hello.MESSAGES and rank not in self.state.departed and link.unsent
            for (purpose, rank), link in self.state.links.copy().items()
        )

    @property
    def transports(self) -> set[str]:
        """The transports of the links so far."""
        return {link.transport for link in self.state.links.copy().values()}

    def status(self) -> RankStatus:
        """Say what this rank is doing."""
        ours = self.plane.control_plane.identity.cluster_id
        status = RankStatus(
            group=self.group,
            rank=self.rank,
            # A client may join workers of several clusters, whose task names could clash.
            tasks=[
                p.identity.task if p.identity.cluster_id == ours else f"the worker at {p.address}"
                for p in self.peers
            ],
            transports=sorted(self.transports),
            failure=printable(str(self.failure or "")),
        )
        self.recorder.describe(status)
        return status

    def connect(self, traffic: Traffic, rank: int) -> None:
        """Begin making a link. It takes no lock, since a lane calls it while holding its own."""
        loop.call_soon(self._handle, self.state.need_link, traffic.value, rank)

    def finish_bootstrap(self) -> None:
        """Note that the group has formed."""
        self._handle(self.state.formed)

    def check_next_call(self) -> None:
        """Raise if the next collective is sure to fail."""
        if (number := self.calls + 1) > self.state.last_call:
            self._handle(self.state.reached, number, self._finished)
            raise self._wait_for_failure()

    def fail(self, error: RingleaderError, *, between_calls: bool = False) -> RingleaderError:
        """Break the group on every rank, and return a copy of the root cause.

        With `between_calls`, the others may still finish the calls that this rank has made.
        """
        calls = self.calls if between_calls and self.calls >= 0 else None
        self._handle(self.state.fail, error, calls)
        return (self.failure or error).reworded()

    def abort(self, reason: str) -> RingleaderError:
        """Break the group because of something that this rank did, and return the root cause."""
        return self.fail(AbortedError(f"{self.describe(self.rank)} {reason}"))

    def blame(self, error: Exception) -> RingleaderError:
        """Break the group because of an error in this rank, and return the root cause."""
        cause = translate(error)
        return self.fail(cause.reworded(f"{self.describe(self.rank)}: {cause}"))

    def root_cause(self, lane: Lane) -> RingleaderError | None:
        """Break the group because a lane has broken, and return why. None means it was closed."""
        why, rank, timeout, awaited = lane.failure()
        match why, lane.exception:
            case _ if self.failure:
                pass
            case Outcome.PAST_LAST_CALL, _:
                self._handle(self.state.reached, self.calls, self._finished)
            case Outcome.LINK_CLOSED, _:
                self._handle(self.state.link_closed, rank, self._finished, time.monotonic())
            case Outcome.TIMED_OUT, _:
                number = self.calls if lane is self._collectives else None
                call = mesh_state.Diagnose(timeout, awaited, number)
                self._handle(self.state.timed_out, call, time.monotonic())
            case Outcome.DAMAGED, _:
                self.blame(DataLossError(f"the bytes from rank {rank} make no sense"))
            case Outcome.OUT_OF_MEMORY, _:
                self.blame(MemoryError())
            case Outcome.RAISED, Exception() as error:
                self.blame(error)
            case Outcome.RAISED, interruption:
                self.abort(f"was interrupted by {type(interruption).__name__}")
            case _:
                return None
        return self._wait_for_failure()

    async def close(self) -> None:
        """Tell the others, and release every link. The lanes must have closed."""
        self._handle(self.state.close, max(self.calls, 0), self.regrouping)
        await asyncio.wait([self._goaway])
        self.plane.remove(self)

    async def accept(self, stream: ControlStream, hello: Hello, sender: Identity) -> None:
        """Take a stream that another rank opened, and return when it may be cut."""
        rank = hello.from_rank
        if rank >= len(self.peers) or not self.peers[rank].identity.admits(sender):
            raise PermissionDeniedError(f"the caller is not rank {rank} of this group")
        stream.peer = self.peers[rank]
        answering = loop.spawn(self._answer(stream, hello.purpose, rank))
        self.plane.track(answering, stream.peer, self._goaway)
        try:
            await asyncio.wait([answering])
        finally:
            answering.cancel()

    def _handle(self, event: Callable[..., list[mesh_state.Action]], *arguments: Any) -> None:
        with self._changed:
            actions = event(*arguments)
            self._changed.notify_all()
        for action in actions:
            match action:
                case mesh_state.Dial(purpose, rank):
                    self._attempts.add(dialling := loop.spawn(self._dial(purpose, rank)))
                    self.plane.track(dialling, self.peers[rank], self._goaway)
                case mesh_state.Attach(purpose, rank, link):
                    lane = self._messages if purpose == Hello.MESSAGES else self._collectives
                    lane.attach(rank, link)
                case mesh_state.Close(link):
                    link.close()
                case mesh_state.Detach(rank, for_good):
                    for lane in self._lanes if for_good else [self._messages]:
                        lane.detach(rank, for_good)
                case mesh_state.Limit(last_call):
                    # In this order, so that a call that is just beginning is caught by one of them.
                    self._collectives.limit(last_call)
                    needed = self.calls + self.needs_next_call
                    self._handle(self.state.reached, needed, self._finished)
                case mesh_state.Diagnose():
                    loop.call_soon(loop.spawn, self._diagnose(action))
                case mesh_state.Leave(goaway):
                    loop.call_soon(self._leave, goaway)
                    for lane in self._lanes:
                        lane.interrupt()

    def _wait_for_failure(self) -> RingleaderError:
        """The caller keeps the time itself, so its wait ends even if the event loop is held up."""
        while not (failure := self.failure):
            with self._changed:
                if not self.failure:
                    self._changed.wait(max(self.state.wake_at - time.monotonic(), 0))
            self._handle(self.state.tick, time.monotonic())
        # The thread that broke the group may not have interrupted the lanes yet.
        return self.fail(failure)

    def _tick(self) -> None:
        self._handle(self.state.tick, time.monotonic())
        with self._changed:
            if (delay := self.state.wake_at - time.monotonic()) < math.inf:
                asyncio.get_running_loop().call_later(delay, self._tick)

    async def _diagnose(self, call: mesh_state.Diagnose) -> None:
        if self._goaway.done():
            return
        self._attempts.add(asyncio.current_task())
        client = self.plane.control_plane.cluster_client
        stragglers = await diagnosis.find_stragglers(
            client, self.peers, self.group, call.number, call.awaited
        )
        self._handle(self.state.diagnosed, call, stragglers)

    async def _dial(self, purpose: Hello.Purpose, rank: int) -> None:
        hello = Hello(purpose=purpose, group=self.group, from_rank=self.rank, to_rank=rank)
        peer, control_plane = self.peers[rank], self.plane.control_plane
        async with negotiation.dial(
            peer, hello, control_plane.identity, control_plane.settings
        ) as stream:
            self._attempts.discard(asyncio.current_task())
            self._handle(self.state.negotiated, purpose, rank, stream.link)
            await self._follow(stream, rank)

    async def _answer(self, stream: ControlStream, purpose: Hello.Purpose, rank: int) -> None:
        self._handle(self.state.accepted, purpose, rank)
        try:
            if purpose in (Hello.WATCH, Hello.CALL_BACK):
                await self._hold(stream)
            else:
                await self.plane.answer(stream, shm.capacity_in_group(len(self.peers)))
        finally:
            self._handle(self.state.answered, purpose, rank, stream.link)
        # If the dialler gave up, our own dial to it will tell us why.
        if stream.link is not None:
            await self._follow(stream, rank)

    async def _follow(self, stream: ControlStream, rank: int) -> None:
        """Hold a stream, and report how it ends."""

        def report(ended: asyncio.Future[GoAway | RingleaderError]) -> None:
            self._handle(self.state.stream_ended, rank, ended.result(), time.monotonic())
            self._tick()

        stream.ended.add_done_callback(report)
        await self._hold(stream)

    async def _hold(self, stream: ControlStream) -> None:
        """Keep a stream open until either end leaves."""
        listening = loop.spawn(stream.listen())
        try:
            ends: list[asyncio.Future[Any]] = [listening, self._goaway]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self._goaway.done():
                await stream.go_away(self._goaway.result())
        finally:
            listening.cancel()

    def _leave(self, goaway: GoAway) -> None:
        if not self._goaway.done():
            self._goaway.set_result(goaway)
            self.plane.remember(self.group, self.rank, goaway)
            while self._attempts:
                self._attempts.pop().cancel()
            if goaway.HasField("error"):
                me, label = self.describe(self.rank), self.recorder.label
                _log.info("%s: %s is broken: %s", me, label, goaway.error.message)
