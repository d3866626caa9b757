"""The table of transports: how each end of a control stream makes each kind of link."""

import os
import socket
import ssl

from ringleader.cluster.config.address import Address, host_id
from ringleader.cluster.config.settings import Settings
from ringleader.collective.engine import native_core
from ringleader.collective.engine.link import Link
from ringleader.collective.transport import acceptor, shm
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.collective.transport.tcp import TcpLink
from ringleader.collective.transport.tls import TlsLink
from ringleader.collective.transport.tunnel import TunnelLink
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.data_plane_pb2 import Offer


class Transport:
    """One kind of link."""

    # If its links come through the acceptor, the families of their sockets.
    families: tuple[socket.AddressFamily, ...] = ()

    async def dial(self, stream: ControlStream, offer: Offer, settings: Settings) -> Link:
        """Return the dialler's end, or raise OSError to have the next transport tried."""
        raise NotImplementedError

    def admit(self, connection: socket.socket, receipt: bytes, ring_bytes: int) -> Link:
        """Return the other end for a socket that has shown its ticket, and send the receipt."""
        raise NotImplementedError

    def answer(self, stream: ControlStream) -> Link | None:
        """Return the other end of a link that does not come through the acceptor."""
        return None


class _SharedMemory(Transport):
    families = (socket.AF_UNIX,)

    async def dial(self, stream: ControlStream, offer: Offer, settings: Settings) -> Link:
        if offer.host != host_id():
            raise ConnectionError("it is on another host")
        tickets = acceptor.TicketPair(offer.ticket, offer.receipt)
        connection, memory = await acceptor.connect_unix(offer.unix_name, tickets)
        try:
            return shm.ShmLink(connection, memory, dialler=True)
        finally:
            os.close(memory)

    def admit(self, connection: socket.socket, receipt: bytes, ring_bytes: int) -> Link:
        memory = native_core.native.ring_memory(ring_bytes)
        try:
            link = shm.ShmLink(connection, memory, dialler=False)
            socket.send_fds(connection, [receipt], [memory])
            return link
        finally:
            os.close(memory)


class _Tcp(Transport):
    families = (socket.AF_INET, socket.AF_INET6)

    async def dial(self, stream: ControlStream, offer: Offer, settings: Settings) -> Link:
        if stream.peer.forwarded:
            raise ConnectionError("it is behind a port-forward")
        host, files = Address.parse(stream.peer.address).host, settings.tls
        name = stream.peer.certified_name(files) if files else ""
        tickets = acceptor.TicketPair(offer.ticket, offer.receipt)
        return self._link(await acceptor.connect_tcp(host, offer.tcp_port, tickets, files, name))

    def admit(self, connection: socket.socket, receipt: bytes, ring_bytes: int) -> Link:
        connection.send(receipt)
        return self._link(connection)

    def _link(self, connection: socket.socket) -> Link:
        return TlsLink(connection) if isinstance(connection, ssl.SSLSocket) else TcpLink(connection)


class _Tunnel(Transport):
    async def dial(self, stream: ControlStream, offer: Offer, settings: Settings) -> Link:
        return self.answer(stream)

    def answer(self, stream: ControlStream) -> Link:
        return TunnelLink(stream.write)


_TABLE: dict[str, Transport] = {"shm": _SharedMemory(), "tcp": _Tcp(), "grpc": _Tunnel()}


def usable(settings: Settings) -> dict[str, Transport]:
    """Return the transports that this process may use and has, fastest first."""
    names = [name for name in settings.transports if name != "shm" or native_core.AVAILABLE]
    if not names:
        raise FailedPreconditionError(f"cannot use shm: {native_core.MISSING}")
    return {name: _TABLE[name] for name in names}
