"""A link's control stream: the gRPC stream that opened it, which stays open beside it.

The stream has passed the handshake, and gRPC pings it even while a peer holds the GIL, so it ends
when the peer dies or freezes and never because the peer is slow. A peer that leaves on purpose
first says why on it. A bare socket could tell us none of this.
"""

import asyncio
from typing import Any

from ringleader.cluster.rpc import channels, loop
from ringleader.collective.engine.link import Link
from ringleader.collective.transport.tunnel import TunnelLink
from ringleader.core.errors import RingleaderError
from ringleader.proto.data_plane_pb2 import ControlMessage, GoAway


class ControlStream:
    """One end of a `Connect` stream. Use it on the event loop.

    `link` is None if the stream ended before one was agreed. Whoever uses the link closes it.
    """

    def __init__(self, stream: Any, peer: channels.Peer) -> None:
        self.peer = peer
        self.link: Link | None = None
        # The peer's GoAway, or the error that ended the stream without one.
        self.ended: asyncio.Future[GoAway | RingleaderError]
        self.ended = asyncio.get_running_loop().create_future()
        self._stream = stream
        self._write_lock = asyncio.Lock()

    async def read(self) -> ControlMessage | None:
        """Return the next message, or None once `ended` is set."""
        try:
            message = await self._stream.read()
        except channels.STREAM_ERRORS as error:
            self.end(self.peer.lost(error))
            return None
        if isinstance(message, ControlMessage) and not message.HasField("goaway"):
            return message
        self.end(message.goaway if isinstance(message, ControlMessage) else self.peer.lost())
        return None

    async def write(self, message: ControlMessage) -> bool:
        """Send a message, and return whether the stream took it."""
        try:
            async with self._write_lock:
                await self._stream.write(message)
        except channels.STREAM_ERRORS:
            return False
        return True

    async def listen(self) -> None:
        """Read until the stream ends."""
        try:
            while not self.ended.done() and (message := await self.read()) is not None:
                if isinstance(self.link, TunnelLink) and message.data:
                    self.link.deliver(message.data)
                elif isinstance(self.link, TunnelLink):
                    self.link.credit(message.consumed)
        finally:
            self.end(self.peer.lost())

    async def go_away(self, goaway: GoAway) -> None:
        """Send a GoAway, and wait until the peer hangs up or is lost.

        To cut the stream sooner would lose the GoAway if the peer is too busy to read it.
        """
        if not self.ended.done():
            writing = loop.spawn(self.write(ControlMessage(goaway=goaway)))
            try:
                await asyncio.wait([self.ended])
            finally:
                writing.cancel()

    def end(self, ending: GoAway | RingleaderError) -> None:
        """Record how the stream ended. Only the first call counts."""
        if not self.ended.done():
            self.ended.set_result(ending)
        if isinstance(self.link, TunnelLink):
            self.link.end()
