"""The `tcp` transport: a raw socket, straight from and into array memory."""

import select
import socket

from ringleader.collective.algorithms.steps import Buffer

# Well under every system's IOV_MAX.
_MAX_BUFFERS = 64


class TcpLink:
    """A `Link` over a connected socket."""

    transport = "tcp"

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection

    def send(self, buffers: list[Buffer]) -> int:
        """See `Link.send`."""
        try:
            return self._socket.sendmsg(buffers[:_MAX_BUFFERS])
        except BlockingIOError:
            return 0

    def receive(self, into: memoryview) -> int:
        """See `Link.receive`."""
        try:
            count = self._socket.recv_into(into)
        except BlockingIOError:
            return 0
        if not count:
            raise EOFError
        return count

    def arm(self, reading: bool, writing: bool) -> tuple[int, int]:
        """See `Link.arm`."""
        return self._socket.fileno(), select.POLLIN * reading | select.POLLOUT * writing

    def close(self) -> None:
        """See `Link.close`."""
        self._socket.close()
