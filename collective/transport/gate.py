"""The raw sockets' way in: a listener that admits only the holders of a ticket.

Tickets are handed out over gRPC, after its handshake, and name the protocol version, the cluster
and the listener's incarnation besides a secret. The listener answers with a second secret, so
each end knows that the other is the one that it spoke to.
"""

import asyncio
import contextlib
import hashlib
import secrets
import socket
import struct
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from ringleader.cluster import forking, loop
from ringleader.cluster.address import Address, listen
from ringleader.cluster.handshake import PROTOCOL_VERSION, Identity

_TICKET = struct.Struct("<4sI16s32s16s")
_RECEIPT_BYTES = 16
# A firewall may drop packets silently, so connecting gets this long before we fall back.
_CONNECT_TIMEOUT = 3.0
# Answering needs the GIL, which a busy peer may hold for a while.
_TICKET_TIMEOUT = 30.0


class Pass(NamedTuple):
    """What a caller shows, and what the listener answers."""

    ticket: bytes
    receipt: bytes


class Gate:
    """Listens on TCP and on an abstract Unix socket. Use it on the event loop."""

    def __init__(self, me: Identity, tcp_interface: str | None, unix: bool) -> None:
        self._me = me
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
    def expecting(self, welcome: Callable[[socket.socket, bytes], None]) -> Iterator[Pass]:
        """Issue a pass that is good inside the block.

        `welcome` gets each socket that shows it, to keep or close, and the receipt to send.
        """
        cluster = hashlib.sha256(self._me.cluster_id.encode()).digest()
        incarnation, secret = self._me.incarnation.encode(), secrets.token_bytes(16)
        ticket = _TICKET.pack(b"RING", PROTOCOL_VERSION, cluster, incarnation, secret)
        receipt = secrets.token_bytes(_RECEIPT_BYTES)
        self._expected[_digest(ticket)] = lambda connection: welcome(connection, receipt)
        try:
            yield Pass(ticket, receipt)
        finally:
            del self._expected[_digest(ticket)]

    async def close(self) -> None:
        """Stop listening."""
        await loop.cancel(*self._tasks)

    def _serve(
        self, connection: socket.socket, handler: Callable[..., Coroutine[Any, Any, None]]
    ) -> None:
        connection.setblocking(False)
        task = loop.spawn(handler(connection))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: connection.close())

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await _readable(listener)
            try:
                self._serve(listener.accept()[0], self._check_ticket)
            except BlockingIOError:
                pass
            except OSError:
                await asyncio.sleep(0.1)  # Out of descriptors, most likely.

    async def _check_ticket(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            ticket = await _receive(connection, _TICKET.size)
            if welcome := self._expected.get(_digest(ticket)):
                welcome(connection.dup())


async def enter_tcp(host: str, port: int, admission: Pass) -> socket.socket:
    """Connect to a gate over TCP."""
    problem: OSError = ConnectionError(f"{host} has no address")
    running = asyncio.get_running_loop()
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await running.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, _, _, _, address in found:
        try:
            with socket.socket(family) as connection:
                await _show_ticket(connection, address, admission)
                _check_receipt(await _receive(connection, _RECEIPT_BYTES), admission)
                kept = connection.dup()
                forking.dialled[kept] = Address(str(address[0]), port)
                return kept
        except OSError as error:
            problem = error
    raise problem


async def enter_unix(name: str, admission: Pass) -> tuple[socket.socket, int]:
    """Connect to a gate on this host, and return the socket and the memory that it hands over."""
    with socket.socket(socket.AF_UNIX) as connection, contextlib.ExitStack() as on_failure:
        await _show_ticket(connection, f"\0{name}", admission)
        async with asyncio.timeout(_TICKET_TIMEOUT):
            await _readable(connection)
        receipt, fds, _, _ = socket.recv_fds(connection, _RECEIPT_BYTES, 1)
        for fd in fds:
            on_failure.callback(socket.close, fd)
        _check_receipt(receipt if fds else b"", admission)
        kept = connection.dup()
        forking.dialled[kept] = name
        on_failure.pop_all()
        return kept, fds[0]


async def _show_ticket(connection: socket.socket, address: Any, admission: Pass) -> None:
    connection.setblocking(False)
    running = asyncio.get_running_loop()
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        await running.sock_connect(connection, address)
    await running.sock_sendall(connection, admission.ticket)


def _check_receipt(receipt: bytes, admission: Pass) -> None:
    if not secrets.compare_digest(receipt, admission.receipt):
        raise ConnectionError("the listener is not the one that made the offer")


async def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    async with asyncio.timeout(_TICKET_TIMEOUT):
        while len(data) < size:
            more = await asyncio.get_running_loop().sock_recv(connection, size - len(data))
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
