"""What a transport must offer: a reliable byte stream that never blocks."""

import contextlib
import select
import socket
from typing import Any, Protocol

from ringleader.collective.engine.header import Buffer


class Link(Protocol):
    """One end of a stream. One thread at a time uses it.

    `send` and `receive` raise EOFError once the other end has gone.
    """

    transport: str

    @property
    def native(self) -> tuple[int, Any] | None:
        """A socket's descriptor and a `Ring` or None, if the native core can move the bytes itself.

        It then calls none of the methods below but `close`.
        """

    @property
    def unsent(self) -> int:
        """How many bytes have been sent but might yet be lost if this end closed."""

    def send(self, buffers: list[Buffer]) -> int:
        """Send a prefix of the buffers, and return its length. After 0, offer the same again."""

    def receive(self, into: memoryview) -> int:
        """Fill a prefix of `into`, and return its length."""

    def arm(self, reading: bool, writing: bool) -> tuple[int, int]:
        """Return a descriptor and poll events that fire if anything changes from now on."""

    def close(self) -> None:
        """Release this end."""


def join_prefix(buffers: list[Buffer], limit: int) -> bytes:
    """Return the buffers' first `limit` bytes, or all if they have fewer."""
    taken = []
    for buffer in buffers:
        taken.append(buffer[:limit])
        if not (limit := limit - len(taken[-1])):
            break
    return b"".join(taken)


class Doorbell:
    """Lets any thread end another's `poll`."""

    def __init__(self) -> None:
        self._button, self._bell = socket.socketpair()
        self._button.setblocking(False)
        self._bell.setblocking(False)

    def ring(self) -> None:
        """Make the descriptor readable. A full or closed bell needs no ringing."""
        with contextlib.suppress(OSError):
            self._button.send(b"\0")

    def arm(self) -> tuple[int, int]:
        """Forget earlier rings, and return what to poll for the next."""
        with contextlib.suppress(BlockingIOError):
            self._bell.recv(4096)
        return self._bell.fileno(), select.POLLIN

    def close(self) -> None:
        """Release the descriptors."""
        self._button.close()
        self._bell.close()
