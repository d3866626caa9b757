"""Opens a link: one end offers its transports, and the dialler takes the first that connects."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable

from ringleader.cluster.config.address import host_id
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.transport import transports
from ringleader.collective.transport.acceptor import Acceptor, Pass
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.collective.transport.link import Link
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.text import listing
from ringleader.proto import data_plane_pb2
from ringleader.proto.data_plane_pb2 import Frame, Hello, Offer

SERVICE = data_plane_pb2.DESCRIPTOR.services_by_name["DataPlane"]

# Gets a control stream once its link is agreed, and returns when the stream may be cut.
Keeper = Callable[[ControlStream], Awaitable[None]]

_log = logging.getLogger(__name__)


async def dial(
    peer: channels.Peer, hello: Hello, me: Identity, settings: Settings, keep: Keeper
) -> None:
    """Open a link over the fastest transport that reaches `peer`, and hand it to `keep`."""
    async with channels.Channel(peer, me, settings) as channel:
        call = channel.call(SERVICE.methods_by_name["Connect"])
        line = ControlStream(call, peer)
        await line.write(Frame(hello=hello))
        if (frame := await line.read()) is not None:
            offer = frame.offer
            offer.ticket, offer.receipt = Pass(offer.ticket, offer.receipt).signed(call.secret)
            line.link = await _reach(line, offer, settings)
        if line.link is not None:
            with contextlib.ExitStack() as if_cancelled:
                if_cancelled.callback(line.link.close)
                await line.write(Frame(choice=line.link.transport))
                if_cancelled.pop_all()
        await keep(line)


async def _reach(line: ControlStream, offer: Offer, settings: Settings) -> Link | None:
    allowed = transports.usable(settings)
    problems = [f"it offers {listing(offer.transports)} and this task allows {listing(allowed)}"]
    for name in (name for name in allowed if name in offer.transports):
        try:
            return await allowed[name].dial(line, offer, settings)
        except OSError as error:
            problems.append(f"{name}: {str(error) or 'timed out'}")
            _log.debug("cannot reach %s over %s", line.peer, problems[-1])
    # If the peer has just died, the stream is about to say so, and that is the better account.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(line.read(), 0.2)
    line.end(FailedPreconditionError(f"no transport reaches {line.peer}: {'; '.join(problems)}"))
    return None


async def answer(
    line: ControlStream, listener: Acceptor, settings: Settings, ring_bytes: int
) -> None:
    """Make the dialler an offer, and set `line.link` to the link that it chooses."""
    offered = transports.usable(settings)
    arrived: dict[str, Link] = {}

    def welcome(connection: socket.socket, receipt: bytes) -> None:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            for name, transport in offered.items():
                if connection.family in transport.families and name not in arrived:
                    arrived[name] = transport.admit(connection, receipt, ring_bytes)
                    on_failure.pop_all()

    try:
        with listener.expecting(welcome, settings.required_secret) as admission:
            offer = Offer(
                transports=list(offered),
                ticket=admission.ticket,
                receipt=admission.receipt,
                tcp_port=listener.tcp_port,
                unix_name=listener.unix_name,
                host=host_id(),
            )
            await line.write(Frame(offer=offer))
            frame = await line.read()
        if frame is not None and frame.choice in offered:
            line.link = arrived.pop(frame.choice, None) or offered[frame.choice].answer(line)
        if line.link is None:
            line.end(line.peer.lost())
    finally:
        for unchosen in arrived.values():
            unchosen.close()
