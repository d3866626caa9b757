"""A task's group members: passes each the links that are for it, and answers for them all."""

import asyncio
import collections
import contextlib
import logging
from typing import Any, Protocol

from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import DIAGNOSIS_TIMEOUT, Busy
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.health import recorder
from ringleader.collective.transport import negotiation, shm, transports
from ringleader.collective.transport.acceptor import Acceptor
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.collective.transport.negotiation import Keeper
from ringleader.core.encoding import encode_error
from ringleader.core.errors import InvalidArgumentError, PeerLostError
from ringleader.proto.cluster_pb2 import Description
from ringleader.proto.data_plane_pb2 import Frame, GoAway, Hello
from ringleader.proto.recorder_pb2 import Activity, InspectRequest, Participant

_REMEMBERED_GOAWAYS = 4096
_GOAWAY_TIMEOUT = 2.0

_log = logging.getLogger(__name__)


class Member(Protocol):
    """A group member that lives in this task."""

    recorder: recorder.FlightRecorder

    @property
    def calls(self) -> int:
        """The number of its latest collective."""

    def account(self) -> Participant:
        """Say what the member is doing."""

    async def accept(self, line: ControlStream, hello: Hello, sender: Identity) -> None:
        """Take a stream, and return when it may be cut."""


class DataPlane:
    """Use it on the event loop. `serve_transfers` gets the links that belong to no group."""

    def __init__(self, control_plane: ControlPlane, serve_transfers: Keeper) -> None:
        usable = transports.usable(control_plane.settings)
        self.control_plane = control_plane
        interface = control_plane.interfaces[0] if "tcp" in usable else None
        self.acceptor = Acceptor(
            control_plane.identity, interface, "shm" in usable, control_plane.settings.tls
        )
        self.recorder = recorder.TaskRecorder()
        self._serve_transfers = serve_transfers
        self._members: dict[tuple[str, int], Member] = {}
        self._past_collectives = 0
        self._streams: set[asyncio.Future[None]] = set()
        # Those of members that left in good order, and who is at the other end.
        self._owed: dict[asyncio.Future[None], channels.Peer] = {}
        # A slow peer may dial a member that has come and gone, and should hear why it went.
        self._goaways: collections.OrderedDict[tuple[str, int], GoAway]
        self._goaways = collections.OrderedDict()
        self._changed = asyncio.Event()
        control_plane.listener.mount(negotiation.SERVICE, Connect=self._connect)
        control_plane.listener.mount(recorder.SERVICE, Inspect=self._inspect)
        control_plane.describers.append(self._describe)
        control_plane.member_service.on_leave.append(self._forgo)
        self._watching = loop.spawn(self._watch_for_stalls())

    @property
    def collectives(self) -> int:
        """How many collectives this task's members have begun, ever."""
        return self._past_collectives + sum(max(m.calls, 0) for m in self._members.values())

    def accounts(self) -> list[Participant]:
        """Say what each member is doing."""
        return [member.account() for member in self._members.values()]

    def create_communicator(self, group: str, rank: int, member: Member) -> None:
        """Start passing streams to a member."""
        self._members[group, rank] = member
        self._announce_change()

    def withdraw(self, group: str, rank: int, goaway: GoAway) -> None:
        """Answer a member's later callers with its GoAway."""
        self._goaways[group, rank] = goaway
        if len(self._goaways) > _REMEMBERED_GOAWAYS:
            self._goaways.popitem(last=False)
        self._announce_change()

    def forget(self, group: str, rank: int) -> None:
        """Stop answering for a member that has closed."""
        if member := self._members.pop((group, rank), None):
            self._past_collectives += max(member.calls, 0)

    def track(self, stream: asyncio.Future[None]) -> None:
        """Have `close` wait for a member's stream, which may outlast the member."""
        self._streams.add(stream)
        stream.add_done_callback(self._streams.discard)

    def owe(self, stream: asyncio.Future[None], peer: channels.Peer) -> None:
        """Have `linger` wait for a peer that may still need what is on a stream."""
        self._owed[stream] = peer
        stream.add_done_callback(lambda _: self._owed.pop(stream, None))

    async def linger(self, patience: float) -> None:
        """Wait for peers that are alive but too busy to read, as when they hold the GIL.

        gRPC discards what is unread when a stream is cut, and that may be a member's last message.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                if self._owed:
                    await asyncio.wait(self._owed, timeout=DIAGNOSIS_TIMEOUT)
                await asyncio.gather(*map(self._outwait, set(self._owed.values())))

    async def close(self) -> None:
        """Give peers a moment to hear the members' GoAways, and stop listening."""
        if self._streams:
            await asyncio.wait(self._streams, timeout=_GOAWAY_TIMEOUT)
        await loop.cancel(self._watching, *self._streams)
        await self.acceptor.close()

    async def answer(self, line: ControlStream, ring_bytes: int) -> None:
        """Agree on a link with whoever dialled. Over shared memory it has rings of that size."""
        await negotiation.answer(line, self.acceptor, self.control_plane.settings, ring_bytes)

    async def _outwait(self, peer: channels.Peer) -> None:
        me, timeout = self.control_plane.identity.task, self.control_plane.settings.liveness_timeout
        while isinstance(reply := await self.control_plane.cluster_client.ask(peer, timeout), Busy):
            _log.info("%s is waiting to leave, for %s", me, reply)

    def _describe(self, description: Description) -> None:
        used = {name for account in self.accounts() for name in account.transports}
        description.transports.extend(sorted(used))

    async def _inspect(
        self, request: InspectRequest, _: channels.Context, sender: Identity
    ) -> Activity:
        recorders = [member.recorder for member in self._members.values()]
        return self.recorder.activity(self.accounts(), recorders if request.history else None)

    async def _watch_for_stalls(self) -> None:
        interval = self.control_plane.settings.liveness_timeout
        while True:
            await asyncio.sleep(interval)
            recorder.log_stalls(self.control_plane.identity.task, self.accounts(), interval)

    def _forgo(self, group: str, rank: int, epoch: int) -> None:
        """Tell a group's members not to wait for this task, which has left before it dialled."""
        me, key = self.control_plane.identity.task, (group, rank)
        if key not in self._members and key not in self._goaways:
            error = PeerLostError(f"{me} did not enter epoch {epoch}", tasks=[me])
            self.withdraw(*key, GoAway(error=encode_error(error)))

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _connect(self, _: Any, context: channels.Context, sender: Identity) -> None:
        line = ControlStream(context, channels.Peer(context.peer(), sender))
        frame = await line.read()
        if frame is None or not frame.HasField("hello"):
            raise InvalidArgumentError("a link must open with a hello")
        if frame.hello.purpose == Hello.TRANSFER:
            await self.answer(line, shm.MAX_CAPACITY)
            await self._serve_transfers(line)
            return
        # The dialler may be ahead of us. It cancels this call if it tires of waiting.
        key = frame.hello.group, frame.hello.to_rank
        while key not in self._members and key not in self._goaways:
            await self._changed.wait()
        if key in self._goaways:
            await line.write(Frame(goaway=self._goaways[key]))
        else:
            await self._members[key].accept(line, frame.hello, sender)
