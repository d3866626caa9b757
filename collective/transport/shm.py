"""The `shm` transport between two processes: a ring buffer each way in shared memory.

The Unix socket over which the memory was handed stays open. It carries no data: a byte on it
wakes a sleeping end, and its end-of-file says that the other process has gone.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any, NoReturn

from ringleader.cluster.rpc import loop
from ringleader.collective.engine.native_core import native
from ringleader.collective.transport import acceptor

MAX_CAPACITY = 512 << 10
_MIN_CAPACITY = 64 << 10
# If a rank has links to all the others, their rings take this much in each direction.
_BYTES_FOR_ALL = 4 << 20


def capacity_in_group(size: int) -> int:
    """Return the size of a ring. It shrinks as a group grows, to keep total memory linear."""
    return min(max(_BYTES_FOR_ALL >> (size - 1).bit_length(), _MIN_CAPACITY), MAX_CAPACITY)


@contextlib.contextmanager
def offer_board(listener: acceptor.Acceptor, size: int) -> Iterator[list[Any]]:
    """Make a group's board. Inside the block, `collect_board` can fetch it with what this gives."""
    memory = native.board_memory(size)

    def hand_over(connection: socket.socket, receipt: bytes) -> None:
        with connection:
            socket.send_fds(connection, [receipt], [memory])

    try:
        with listener.expecting(hand_over) as tickets:
            yield [listener.unix_name, *tickets]
    finally:
        # On the loop, so that it cannot close while `hand_over` is using it.
        loop.call_soon(os.close, memory)


def collect_board(offer: list[Any], rank: int, size: int) -> Any:
    """Return one rank's mapping of a board, or None if it cannot be mapped."""
    name, *tickets = offer
    with contextlib.suppress(OSError):
        connection, memory = loop.run(acceptor.connect_unix(name, acceptor.TicketPair(*tickets)))
        connection.close()
        try:
            return native.Board(memory, rank, size)
        finally:
            os.close(memory)
    return None


class ShmLink:
    """A `Link` that only the native core drives."""

    transport = "shm"
    unsent = 0

    def __init__(self, connection: socket.socket, memory: int, *, dialler: bool) -> None:
        self._socket = connection
        self.native: tuple[int, Any] | None = connection.fileno(), native.Ring(memory, dialler)

    def send(self, *arguments: object, **options: object) -> NoReturn:
        """Without the native core there is no such link."""
        raise NotImplementedError

    receive = arm = send

    def close(self) -> None:
        """Close the socket, and unmap the ring now, whatever still refers to the link."""
        self._socket.close()
        self.native = None
