"""Opens a link: one end offers its transports, and the dialler takes the first that connects."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from ringleader.cluster.config.address import host_id
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.engine.link import Link
from ringleader.collective.transport import transports
from ringleader.collective.transport.acceptor import Acceptor, TicketPair
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.text import listing
from ringleader.proto import data_plane_pb2
from ringleader.proto.data_plane_pb2 import ControlMessage, Hello, Offer

SERVICE = data_plane_pb2.DESCRIPTOR.services_by_name["DataPlane"]

_log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def dial(
    peer: channels.Peer, hello: Hello, me: Identity, settings: Settings
) -> AsyncIterator[ControlStream]:
    """Open a link over the fastest transport that reaches `peer`, and give its control stream.

    A hello that asks for no link gets no offer, so the block starts only once the stream has ended.
    """
    async with channels.Channel(peer, me, settings) as channel:
        call = channel.call(SERVICE.methods_by_name["Connect"])
        stream = ControlStream(call, peer)
        await stream.write(ControlMessage(hello=hello))
        if (message := await stream.read()) is not None:
            offer = message.offer
            tickets = TicketPair(offer.ticket, offer.receipt)
            offer.ticket, offer.receipt = tickets.signed(call.secret)
            stream.link = await _connect(stream, offer, settings)
        if stream.link is not None:
            with contextlib.ExitStack() as if_cancelled:
                if_cancelled.callback(stream.link.close)
                await stream.write(ControlMessage(choice=stream.link.transport))
                if_cancelled.pop_all()
        yield stream


async def _connect(stream: ControlStream, offer: Offer, settings: Settings) -> Link | None:
    allowed = transports.usable(settings)
    problems = [f"it offers {listing(offer.transports)} and this task allows {listing(allowed)}"]
    for name in (name for name in allowed if name in offer.transports):
        try:
            return await allowed[name].dial(stream, offer, settings)
        except OSError as error:
            problems.append(f"{name}: {str(error) or 'timed out'}")
            _log.debug("cannot reach %s over %s", stream.peer, problems[-1])
    # If the peer has just died, the stream is about to say so, which is the better error.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stream.read(), 0.2)
    reasons = "; ".join(problems)
    stream.end(FailedPreconditionError(f"no transport reaches {stream.peer}: {reasons}"))
    return None


async def answer(
    stream: ControlStream, acceptor: Acceptor, settings: Settings, ring_bytes: int
) -> None:
    """Make the dialler an offer, and set `stream.link` to the link that it chooses."""
    offered = transports.usable(settings)
    arrived: dict[str, Link] = {}

    def on_connect(connection: socket.socket, receipt: bytes) -> None:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            for name, transport in offered.items():
                if connection.family in transport.families and name not in arrived:
                    arrived[name] = transport.admit(connection, receipt, ring_bytes)
                    on_failure.pop_all()

    try:
        with acceptor.expecting(on_connect, settings.required_secret) as tickets:
            offer = Offer(
                transports=list(offered),
                ticket=tickets.ticket,
                receipt=tickets.receipt,
                tcp_port=acceptor.tcp_port,
                unix_name=acceptor.unix_name,
                host=host_id(),
            )
            await stream.write(ControlMessage(offer=offer))
            message = await stream.read()
        if message is not None and message.choice in offered:
            stream.link = arrived.pop(message.choice, None) or offered[message.choice].answer(
                stream
            )
        if stream.link is None:
            stream.end(stream.peer.lost())
    finally:
        for unchosen in arrived.values():
            unchosen.close()
