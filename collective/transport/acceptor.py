"""The listener for raw sockets, which admits only the holders of a ticket.

Tickets are handed out over gRPC, after its handshake, and name the protocol version, the cluster
and the listener's incarnation besides a secret. The listener answers with a second secret, so
each end knows that the other is the one that it spoke to. Under TLS both go inside it.
Without TLS anyone on the path can read the offer, so each end sends an HMAC of what was offered.
"""

import asyncio
import contextlib
import hashlib
import hmac
import secrets
import socket
import ssl
import struct
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from ringleader.cluster.config import tls
from ringleader.cluster.config.address import Address, listen
from ringleader.cluster.rpc import forking, loop, resolver
from ringleader.cluster.rpc.handshake import PROTOCOL_VERSION, Identity

_TICKET = struct.Struct("<4sI16s32s16s")
_SECRET_BYTES = _RECEIPT_BYTES = 16
# A firewall may drop packets silently, so connecting gets this long before we fall back.
_CONNECT_TIMEOUT = 3.0
# Answering needs the GIL, which a busy peer may hold for a while.
_TICKET_TIMEOUT = 30.0
# Past this many callers that have shown no ticket yet, the one that has waited longest is dropped.
MAX_UNVERIFIED = 256


class TicketPair(NamedTuple):
    """The ticket that a caller sends, and the receipt with which the listener answers."""

    ticket: bytes
    receipt: bytes

    def signed(self, secret: str) -> "TicketPair":
        """Return what goes on the socket between two ends that share a secret, if they do."""
        if not secret:
            return self
        ticket, receipt = (
            hmac.digest(secret.encode(), label + self.ticket + self.receipt, "sha256")
            for label in (b"ticket", b"receipt")
        )
        return TicketPair(
            self.ticket[:-_SECRET_BYTES] + ticket[:_SECRET_BYTES], receipt[:_RECEIPT_BYTES]
        )


class Acceptor:
    """Listens on TCP and on an abstract Unix socket. Use it on the event loop."""

    def __init__(
        self, me: Identity, tcp_interface: str | None, unix: bool, files: tls.TLS | None = None
    ) -> None:
        self._me = me
        self._files = files
        self._unverified: dict[asyncio.Task[None], None] = {}
        self._expected: dict[bytes, Callable[[socket.socket], None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.tcp_port, self.unix_name = 0, ""
        if tcp_interface:
            listener = listen(tcp_interface, 0)
            self.tcp_port = forking.listening[listener] = listener.getsockname()[1]
            self._serve(listener, self._accept)
        if unix:
            self.unix_name = f"ringleader-{secrets.token_hex(16)}"
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(f"\0{self.unix_name}")
            listener.listen(socket.SOMAXCONN)
            forking.listening[listener] = self.unix_name
            self._serve(listener, self._accept)

    @contextlib.contextmanager
    def expecting(
        self, on_connect: Callable[[socket.socket, bytes], None], secret: str = ""
    ) -> Iterator[TicketPair]:
        """Issue a ticket that is good inside the block, once it is signed with `secret`.

        `on_connect` gets each socket that sends it, to keep or close, and the receipt to send.
        """
        cluster = hashlib.sha256(self._me.cluster_id.encode()).digest()
        incarnation, unique = self._me.incarnation.encode(), secrets.token_bytes(_SECRET_BYTES)
        offered = TicketPair(
            _TICKET.pack(b"RING", PROTOCOL_VERSION, cluster, incarnation, unique),
            secrets.token_bytes(_RECEIPT_BYTES),
        )
        ticket, receipt = offered.signed(secret)
        self._expected[_digest(ticket)] = lambda connection: on_connect(connection, receipt)
        try:
            yield offered
        finally:
            del self._expected[_digest(ticket)]

    async def close(self) -> None:
        """Stop listening."""
        await loop.cancel(*self._tasks)

    def _serve(
        self, connection: socket.socket, handler: Callable[..., Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        connection.setblocking(False)
        task = loop.spawn(handler(connection))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: connection.close())
        return task

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await _readable(listener)
            try:
                self._verify(listener.accept()[0])
            except BlockingIOError:
                pass
            except OSError:
                await asyncio.sleep(0.1)  # Out of descriptors, most likely.

    def _verify(self, connection: socket.socket) -> None:
        if len(self._unverified) >= MAX_UNVERIFIED:
            del self._unverified[oldest := next(iter(self._unverified))]
            oldest.cancel()
        task = self._serve(connection, self._check_ticket)
        self._unverified[task] = None
        task.add_done_callback(lambda _: self._unverified.pop(task, None))

    async def _check_ticket(self, accepted: socket.socket) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_refusal:
            connection = on_refusal.enter_context(socket.socket(fileno=accepted.detach()))
            connection.setblocking(False)
            if self._files and connection.family != socket.AF_UNIX:
                context = tls.credentials(self._files).answering
                connection = await _secure(connection, context, None, on_refusal)
            ticket = await _receive(connection, _TICKET.size)
            if on_connect := self._expected.get(_digest(ticket)):
                on_refusal.pop_all()
                on_connect(connection)


async def connect_tcp(
    host: str, port: int, tickets: TicketPair, files: tls.TLS | None = None, name: str = ""
) -> socket.socket:
    """Connect to an acceptor over TCP, under TLS if given `files` and its certified `name`."""
    problem: OSError = ConnectionError(f"{host} has no address")
    for ip in await resolver.resolve(host):
        [(family, _, _, _, address)] = socket.getaddrinfo(
            ip, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
        )
        try:
            with contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(socket.socket(family))
                await _connect(connection, address)
                if files:
                    context = tls.credentials(files).dialling
                    connection = await _secure(connection, context, name, on_failure)
                connection.send(tickets.ticket)
                _check_receipt(await _receive(connection, _RECEIPT_BYTES), tickets)
                forking.dialled[connection] = Address(str(address[0]), port)
                on_failure.pop_all()
                return connection
        except OSError as error:
            problem = error
    raise problem


async def connect_unix(name: str, tickets: TicketPair) -> tuple[socket.socket, int]:
    """Connect to an acceptor on this host, and return the socket and the memory's descriptor."""
    with socket.socket(socket.AF_UNIX) as connection, contextlib.ExitStack() as on_failure:
        await _connect(connection, f"\0{name}")
        connection.send(tickets.ticket)
        async with asyncio.timeout(_TICKET_TIMEOUT):
            await _readable(connection)
        receipt, fds, _, _ = socket.recv_fds(connection, _RECEIPT_BYTES, 1)
        for fd in fds:
            on_failure.callback(socket.close, fd)
        _check_receipt(receipt if fds else b"", tickets)
        kept = connection.dup()
        forking.dialled[kept] = name
        on_failure.pop_all()
        return kept, fds[0]


async def _connect(connection: socket.socket, address: Any) -> None:
    connection.setblocking(False)
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        await asyncio.get_running_loop().sock_connect(connection, address)


async def _secure(
    plain: socket.socket, context: ssl.SSLContext, name: str | None, owner: contextlib.ExitStack
) -> ssl.SSLSocket:
    """Shake hands as the dialler, who expects `name`, or with None as the listener."""
    # Otherwise the ticket waits for the handshake's last packet to be acknowledged.
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection = owner.enter_context(
        context.wrap_socket(plain, name is None, False, server_hostname=name)
    )
    async with asyncio.timeout(_TICKET_TIMEOUT):
        while True:
            try:
                connection.do_handshake()
            except ssl.SSLWantReadError:
                await _readable(connection)
            except ssl.SSLWantWriteError:
                await asyncio.sleep(0.01)  # Only a huge chain of certificates fills the buffer.
            else:
                return connection


def _check_receipt(receipt: bytes, tickets: TicketPair) -> None:
    if not secrets.compare_digest(receipt, tickets.receipt):
        raise ConnectionError("the listener is not the one that made the offer")


async def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    async with asyncio.timeout(_TICKET_TIMEOUT):
        while len(data) < size:
            try:
                more = connection.recv(size - len(data))
            except (BlockingIOError, ssl.SSLWantReadError):
                await _readable(connection)
                continue
            if not more:
                raise ConnectionError("the connection closed")
            data += more
    return data


async def _readable(connection: socket.socket) -> None:
    running, ready = asyncio.get_running_loop(), asyncio.Event()
    running.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        running.remove_reader(connection)


def _digest(ticket: bytes) -> bytes:
    """Tickets are looked up by digest, so that the time a look-up takes gives nothing away."""
    return hashlib.sha256(ticket).digest()
