"""Opens links, and keeps beside each the gRPC stream that opened it.

That stream is the link's lifeline. It has passed the handshake, and gRPC pings it even while a
peer holds the GIL, so it ends when the peer dies or freezes and never because the peer is slow.
A peer that leaves on purpose first says why on it. A bare socket could tell us none of this.
"""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from ringleader.cluster import loop, rpc
from ringleader.cluster.address import Address, host_id
from ringleader.cluster.handshake import Identity
from ringleader.cluster.settings import Settings
from ringleader.collective import native_core
from ringleader.collective.transport import gate, shm
from ringleader.collective.transport.link import Link
from ringleader.collective.transport.tcp import TcpLink
from ringleader.collective.transport.tls import TlsLink
from ringleader.collective.transport.tunnel import TunnelLink
from ringleader.core.errors import FailedPreconditionError, RingleaderError
from ringleader.core.text import listing
from ringleader.proto import data_plane_pb2
from ringleader.proto.data_plane_pb2 import Farewell, Frame, Hello, Offer

SERVICE = data_plane_pb2.DESCRIPTOR.services_by_name["DataPlane"]

_log = logging.getLogger(__name__)


def usable_transports(settings: Settings) -> list[str]:
    """Return the transports that this process may use and has, fastest first."""
    usable = [name for name in settings.transports if name != "shm" or native_core.AVAILABLE]
    if not usable:
        raise FailedPreconditionError(f"cannot use shm: {native_core.MISSING}")
    return usable


class Lifeline:
    """One end of a `Connect` stream. Use it on the event loop.

    `link` is None if the stream ended before one was agreed. Whoever uses the link closes it.
    """

    def __init__(self, stream: Any, peer: rpc.Peer) -> None:
        self.peer = peer
        self.link: Link | None = None
        # The peer's last words, or the reason that there were none.
        self.ended: asyncio.Future[Farewell | RingleaderError]
        self.ended = asyncio.get_running_loop().create_future()
        self._stream = stream
        self._write_lock = asyncio.Lock()

    async def read(self) -> Frame | None:
        """Return the next frame, or None once `ended` is set."""
        try:
            frame = await self._stream.read()
        except rpc.STREAM_ERRORS as error:
            self.end(self.peer.lost(error))
            return None
        if isinstance(frame, Frame) and not frame.HasField("farewell"):
            return frame
        self.end(frame.farewell if isinstance(frame, Frame) else self.peer.lost())
        return None

    async def write(self, frame: Frame) -> bool:
        """Send a frame, and return whether the stream took it."""
        try:
            async with self._write_lock:
                await self._stream.write(frame)
        except rpc.STREAM_ERRORS:
            return False
        return True

    async def listen(self) -> None:
        """Read until the stream ends."""
        try:
            while not self.ended.done() and (frame := await self.read()) is not None:
                if isinstance(self.link, TunnelLink) and frame.data:
                    self.link.deliver(frame.data)
                elif isinstance(self.link, TunnelLink):
                    self.link.credit(frame.consumed)
        finally:
            self.end(self.peer.lost())

    async def part(self, farewell: Farewell) -> None:
        """Say farewell, and wait until the peer hangs up or is lost.

        To cut the stream sooner would keep the news from a peer that is busy.
        """
        if not self.ended.done():
            writing = loop.spawn(self.write(Frame(farewell=farewell)))
            try:
                await asyncio.wait([self.ended])
            finally:
                writing.cancel()

    def end(self, verdict: Farewell | RingleaderError) -> None:
        """Record how the stream ended. The first account stands."""
        if not self.ended.done():
            self.ended.set_result(verdict)
        if isinstance(self.link, TunnelLink):
            self.link.end()


# Gets a lifeline once its link is agreed, and returns when the stream may be cut.
Keeper = Callable[[Lifeline], Awaitable[None]]


async def dial(
    peer: rpc.Peer, hello: Hello, me: Identity, settings: Settings, keep: Keeper
) -> None:
    """Open a link over the fastest transport that reaches `peer`, and hand it to `keep`."""
    async with rpc.Channel(peer, me, settings) as channel:
        line = Lifeline(channel.call(SERVICE.methods_by_name["Connect"]), peer)
        await line.write(Frame(hello=hello))
        if (frame := await line.read()) is not None:
            line.link = await _reach(line, frame.offer, settings)
        if line.link is not None:
            await line.write(Frame(choice=line.link.transport))
        await keep(line)


async def _reach(line: Lifeline, offer: Offer, settings: Settings) -> Link | None:
    admission, allowed = gate.Pass(offer.ticket, offer.receipt), usable_transports(settings)
    problems = [f"it offers {listing(offer.transports)} and this task allows {listing(allowed)}"]
    for transport in (name for name in allowed if name in offer.transports):
        try:
            if transport == "grpc":
                return TunnelLink(line.write)
            if transport == "tcp":
                if line.peer.forwarded:
                    raise ConnectionError("it is behind a port-forward")
                host, files = Address.parse(line.peer.address).host, settings.tls
                name = line.peer.certified_name(files) if files else ""
                return _tcp_link(await gate.enter_tcp(host, offer.tcp_port, admission, files, name))
            if offer.host != host_id():
                raise ConnectionError("it is on another host")
            connection, memory = await gate.enter_unix(offer.unix_name, admission)
            try:
                return shm.ShmLink(connection, memory, dialler=True)
            finally:
                os.close(memory)
        except OSError as error:
            problems.append(f"{transport}: {str(error) or 'timed out'}")
            _log.debug("cannot reach %s over %s", line.peer, problems[-1])
    # If the peer has just died, the stream is about to say so, and that is the better account.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(line.read(), 0.2)
    line.end(FailedPreconditionError(f"no transport reaches {line.peer}: {'; '.join(problems)}"))
    return None


async def answer(line: Lifeline, entrance: gate.Gate, settings: Settings) -> None:
    """Make the dialler an offer, and set `line.link` to the link that it chooses."""
    arrived: dict[str, Link] = {}

    def welcome(connection: socket.socket, receipt: bytes) -> None:
        transport = "shm" if connection.family == socket.AF_UNIX else "tcp"
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            if transport not in arrived:
                arrived[transport] = _admit(transport, connection, receipt)
                on_failure.pop_all()

    transports = usable_transports(settings)
    try:
        with entrance.expecting(welcome) as admission:
            offer = Offer(
                transports=transports,
                ticket=admission.ticket,
                receipt=admission.receipt,
                tcp_port=entrance.tcp_port,
                unix_name=entrance.unix_name,
                host=host_id(),
            )
            await line.write(Frame(offer=offer))
            frame = await line.read()
        if frame is not None and frame.choice in transports:
            tunnelled = frame.choice == "grpc"
            line.link = TunnelLink(line.write) if tunnelled else arrived.pop(frame.choice, None)
        if line.link is None:
            line.end(line.peer.lost())
    finally:
        for unchosen in arrived.values():
            unchosen.close()


def _tcp_link(connection: socket.socket) -> Link:
    return TlsLink(connection) if isinstance(connection, ssl.SSLSocket) else TcpLink(connection)


def _admit(transport: str, connection: socket.socket, receipt: bytes) -> Link:
    if transport == "tcp":
        connection.send(receipt)
        return _tcp_link(connection)
    memory = shm.new_pipe_memory()
    try:
        link = shm.ShmLink(connection, memory, dialler=False)
        socket.send_fds(connection, [receipt], [memory])
        return link
    finally:
        os.close(memory)
