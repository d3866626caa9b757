"""A task's data plane: routes each incoming stream to its rank, and reports on all its ranks."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import DIAGNOSIS_TIMEOUT, Busy
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.health import recorder
from ringleader.collective.transport import negotiation, shm, transports
from ringleader.collective.transport.acceptor import Acceptor
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.core.encoding import encode_error
from ringleader.core.errors import InvalidArgumentError, PeerLostError
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.data_plane_pb2 import ControlMessage, GoAway, Hello
from ringleader.proto.recorder_pb2 import Activity, InspectRequest, RankStatus

_REMEMBERED_GOAWAYS = 4096
_GOAWAY_TIMEOUT = 2.0

_log = logging.getLogger(__name__)


class LocalRank(Protocol):
    """What the data plane needs of a `Mesh`."""

    group: str
    rank: int
    recorder: recorder.FlightRecorder

    @property
    def calls(self) -> int:
        """The number of its latest collective."""

    def status(self) -> RankStatus:
        """Say what the rank is doing."""

    async def accept(self, stream: ControlStream, hello: Hello, sender: Identity) -> None:
        """Take a stream, and return when it may be cut."""


class DataPlane:
    """Use it on the event loop. `serve_transfers` gets the links that belong to no group."""

    def __init__(
        self,
        control_plane: ControlPlane,
        serve_transfers: Callable[[ControlStream], Awaitable[None]],
    ) -> None:
        usable = transports.usable(control_plane.settings)
        self.control_plane = control_plane
        interface = control_plane.interfaces[0] if "tcp" in usable else None
        self.acceptor = Acceptor(
            control_plane.identity, interface, "shm" in usable, control_plane.settings.tls
        )
        self.recorder = recorder.TaskRecorder()
        self._serve_transfers = serve_transfers
        # By group and rank, like `_goaways`.
        self._ranks: dict[tuple[str, int], LocalRank] = {}
        # A slow peer may dial a rank that has come and gone, and should hear why it went.
        self._goaways: dict[tuple[str, int], GoAway] = {}
        self._past_collectives = 0
        # Each open stream's task, with its peer and the GoAway that this end will send.
        self._streams: dict[asyncio.Task[None], tuple[channels.Peer, asyncio.Future[GoAway]]] = {}
        self._changed = asyncio.Event()
        control_plane.listener.mount(negotiation.SERVICE, Connect=self._connect)
        control_plane.listener.mount(recorder.SERVICE, Inspect=self._inspect)
        control_plane.describers.append(self._describe)
        control_plane.member_service.on_release.append(self._decline_group)
        self._watching = loop.spawn(self._watch_for_stalls())

    @property
    def collectives(self) -> int:
        """How many collectives this task's ranks have begun, ever."""
        return self._past_collectives + sum(max(each.calls, 0) for each in self._ranks.values())

    def statuses(self) -> list[RankStatus]:
        """Say what each rank is doing."""
        return [each.status() for each in self._ranks.values()]

    def add(self, local: LocalRank) -> None:
        """Start routing streams to a rank."""
        self._ranks[local.group, local.rank] = local
        self._announce_change()

    def remove(self, local: LocalRank) -> None:
        """Stop reporting on a rank that has closed."""
        if self._ranks.pop((local.group, local.rank), None):
            self._past_collectives += max(local.calls, 0)

    def remember(self, group: str, rank: int, goaway: GoAway) -> None:
        """Answer a rank's later callers with its GoAway."""
        self._goaways[group, rank] = goaway
        if len(self._goaways) > _REMEMBERED_GOAWAYS:
            del self._goaways[next(iter(self._goaways))]
        self._announce_change()

    def track(
        self, stream: asyncio.Task[None], peer: channels.Peer, goaway: asyncio.Future[GoAway]
    ) -> None:
        """Wait for a stream before stopping, since it may outlast its rank."""
        self._streams[stream] = peer, goaway
        stream.add_done_callback(self._streams.pop)

    async def wait_for_readers(self, timeout: float) -> None:
        """Wait for peers that are alive but too busy to read, as when they hold the GIL.

        gRPC discards what is unread when a stream is cut, and that may be a rank's last message.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if unread := self._unread():
                    await asyncio.wait(unread, timeout=DIAGNOSIS_TIMEOUT)
                await asyncio.gather(*map(self._wait_while_busy, set(self._unread().values())))

    async def close(self) -> None:
        """Give peers a moment to read the GoAways, and stop listening."""
        if self._streams:
            await asyncio.wait(self._streams, timeout=_GOAWAY_TIMEOUT)
        await loop.cancel(self._watching, *self._streams)
        await self.acceptor.close()

    async def answer(self, stream: ControlStream, ring_bytes: int) -> None:
        """Agree on a link with whoever dialled. Over shared memory it has rings of that size."""
        await negotiation.answer(stream, self.acceptor, self.control_plane.settings, ring_bytes)

    def _unread(self) -> dict[asyncio.Task[None], channels.Peer]:
        """Return the open streams of the ranks that finished their work, each with its peer."""
        return {
            stream: peer
            for stream, (peer, goaway) in self._streams.items()
            if goaway.done()
            and not (goaway.result().regrouping or goaway.result().HasField("error"))
        }

    async def _wait_while_busy(self, peer: channels.Peer) -> None:
        me, timeout = self.control_plane.identity.task, self.control_plane.settings.liveness_timeout
        while isinstance(reply := await self.control_plane.cluster_client.ask(peer, timeout), Busy):
            _log.info("%s is waiting to leave, for %s", me, reply)

    def _describe(self, description: TaskDescription) -> None:
        used = {name for status in self.statuses() for name in status.transports}
        description.transports.extend(sorted(used))

    async def _inspect(
        self, request: InspectRequest, _: channels.Context, sender: Identity
    ) -> Activity:
        recorders = [each.recorder for each in self._ranks.values()]
        return self.recorder.activity(self.statuses(), recorders if request.history else None)

    async def _watch_for_stalls(self) -> None:
        interval = self.control_plane.settings.liveness_timeout
        while True:
            await asyncio.sleep(interval)
            recorder.log_stalls(self.control_plane.identity.task, self.statuses(), interval)

    def _decline_group(self, group: str, rank: int, epoch: int) -> None:
        """Tell the other ranks not to wait for this task, which left before their group formed."""
        me, key = self.control_plane.identity.task, (group, rank)
        if key not in self._ranks and key not in self._goaways:
            error = PeerLostError(f"{me} did not enter epoch {epoch}", tasks=[me])
            self.remember(*key, GoAway(error=encode_error(error)))

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _connect(self, _: Any, context: channels.Context, sender: Identity) -> None:
        stream = ControlStream(context, channels.Peer(context.peer(), sender))
        message = await stream.read()
        if message is None or not message.HasField("hello"):
            raise InvalidArgumentError("a link must open with a hello")
        if message.hello.purpose == Hello.TRANSFER:
            await self.answer(stream, shm.MAX_CAPACITY)
            await self._serve_transfers(stream)
            return
        # The dialler may be ahead of us. It cancels this call if it gives up waiting.
        key = message.hello.group, message.hello.to_rank
        while key not in self._ranks and key not in self._goaways:
            await self._changed.wait()
        if key in self._goaways:
            await stream.write(ControlMessage(goaway=self._goaways[key]))
        else:
            await self._ranks[key].accept(stream, message.hello, sender)
