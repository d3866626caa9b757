"""The `shm` transport between two processes: a ring buffer each way in shared memory.

The Unix socket over which the memory was handed stays open. It carries no data: a byte on it
wakes a sleeping end, and its end-of-file says that the other process has gone.
"""

import contextlib
import select
import socket

from ringleader.collective.algorithms.steps import Buffer
from ringleader.collective.native_core import native

CAPACITY = 1 << 20
# Writing less than the ring at a time lets the reader start while the writer goes on.
_MAX_COPY = CAPACITY // 4


def new_pipe_memory() -> int:
    """Return a descriptor of memory for one link."""
    return native.shared_memory(native.pipe_bytes(CAPACITY))


class ShmLink:
    """A `Link` over a native pipe."""

    transport = "shm"

    def __init__(self, connection: socket.socket, memory: int, *, dialler: bool) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._pipe = native.Pipe(memory, dialler, CAPACITY)
        self._ended = False

    def send(self, buffers: list[Buffer]) -> int:
        """See `Link.send`."""
        total = 0
        for buffer in buffers:
            count = self._pipe.write(buffer[:_MAX_COPY])
            total += count
            if count < len(buffer) or total >= _MAX_COPY:
                break
        return self._moved(total)

    def receive(self, into: memoryview) -> int:
        """See `Link.receive`."""
        return self._moved(self._pipe.read_into(into[:_MAX_COPY]))

    def arm(self, reading: bool, writing: bool) -> tuple[int, int]:
        """See `Link.arm`."""
        try:
            self._ended = not self._socket.recv(4096)
        except BlockingIOError:
            pass
        except ConnectionError:
            self._ended = True
        self._pipe.arm()
        return self._socket.fileno(), select.POLLIN

    def close(self) -> None:
        """See `Link.close`."""
        self._socket.close()
        vars(self).pop("_pipe", None)  # Unmaps it now, whatever still refers to the link.

    def _moved(self, count: int) -> int:
        if not count and self._ended:
            raise EOFError
        if count and self._pipe.claim_wakeup():
            with contextlib.suppress(OSError):
                self._socket.send(b"\0")
        return count
