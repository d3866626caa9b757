"""The `tcp` transport: a raw socket, straight from and into array memory."""

# ruff: noqa: D102 (`Link` documents its methods)
import array
import contextlib
import fcntl
import functools
import select
import socket
import struct
import sys
import termios

from ringleader.collective.engine.header import Buffer
from ringleader.collective.transport import traffic

# Well under every system's IOV_MAX.
_MAX_BUFFERS = 64
# On a short link, a send buffer of two segments keeps it full and keeps the kernel's copies in the
# cache, and a large receive buffer is there from the first call. On a long one the kernel
# knows best.
_BUFFERS = {socket.SO_SNDBUF: 512 << 10, socket.SO_RCVBUF: 4 << 20}
_SHORT_ROUND_TRIP_MICROSECONDS = 200
_TCP_INFO_ROUND_TRIP = struct.Struct("68xI")


def _is_short(connection: socket.socket) -> bool:
    if sys.platform != "linux":
        return False
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO_ROUND_TRIP.size)
    return bool(_TCP_INFO_ROUND_TRIP.unpack(info)[0] <= _SHORT_ROUND_TRIP_MICROSECONDS)


@functools.cache
def _is_granted(option: int, size: int) -> bool:
    """Asking for a size turns the kernel's tuning off, so ask only where it is granted in full."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, option, size)
        return probe.getsockopt(socket.SOL_SOCKET, option) >= size


class TcpLink:
    """A `Link` over a connected socket.

    The C engine takes the descriptor from `native`, and calls `sendmsg` itself (`native/link.c`).
    The methods that move bytes serve the Python engine.
    """

    transport = "tcp"

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option, size in _BUFFERS.items() if _is_short(connection) else ():
            if _is_granted(option, size):
                connection.setsockopt(socket.SOL_SOCKET, option, size)
        self.native: tuple[int, None] | None = connection.fileno(), None
        self._socket = connection

    @property
    def unsent(self) -> int:
        """The bytes that the other host has yet to acknowledge, where the system can say."""
        count = array.array("i", [0])
        with contextlib.suppress(OSError, ValueError):
            fcntl.ioctl(self._socket, termios.TIOCOUTQ, count)
        return count[0]

    def send(self, buffers: list[Buffer]) -> int:
        try:
            return traffic.count(self.transport, self._socket.sendmsg(buffers[:_MAX_BUFFERS]))
        except BlockingIOError:
            return 0
        except OSError:
            raise EOFError from None

    def receive(self, into: memoryview) -> int:
        try:
            count = self._socket.recv_into(into)
        except BlockingIOError:
            return 0
        except OSError:
            count = 0
        if not count:
            raise EOFError
        return count

    def arm(self, reading: bool, writing: bool) -> tuple[int, int]:
        return self._socket.fileno(), select.POLLIN * reading | select.POLLOUT * writing

    def close(self) -> None:
        self._socket.close()
