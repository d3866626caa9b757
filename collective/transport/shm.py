"""The `shm` transport between two processes: a ring buffer each way in shared memory.

The Unix socket over which the memory was handed stays open. It carries no data: a byte on it
wakes a sleeping end, and its end-of-file says that the other process has gone.
"""

import socket
from typing import Any, NoReturn

from ringleader.collective.engine.native_core import native

MAX_CAPACITY = 1 << 20
_MIN_CAPACITY = 64 << 10
# If a rank has links to all the others, their rings take this much in each direction.
_BYTES_FOR_ALL = 4 << 20


def capacity_in_group(size: int) -> int:
    """Return the size of a ring. It shrinks as a group grows, whose memory so stays linear."""
    return min(max(_BYTES_FOR_ALL >> (size - 1).bit_length(), _MIN_CAPACITY), MAX_CAPACITY)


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
        """See `Link.close`."""
        self._socket.close()
        self.native = None  # Unmaps it now, whatever still refers to the link.
