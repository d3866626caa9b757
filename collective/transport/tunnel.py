"""The `grpc` transport: bytes tunnelled through the stream that opened the link.

It copies several times, but needs only the worker's one port.
"""

# ruff: noqa: D102 (`Link` documents its methods)
import collections
import concurrent.futures
from collections.abc import Callable, Coroutine
from typing import Any

from ringleader.cluster.rpc import loop
from ringleader.collective.engine.header import Buffer
from ringleader.collective.engine.link import Doorbell, join_prefix
from ringleader.collective.transport import traffic
from ringleader.proto.data_plane_pb2 import ControlMessage

_CHUNK_BYTES = 1 << 20
# A sender may be this far ahead. So the receiver can always read on, and never misses a GoAway.
_WINDOW_BYTES = 8 << 20


class TunnelLink:
    """A `Link` to the event loop, which calls `deliver`, `credit` and `end`."""

    transport = "grpc"
    native = None
    unsent = 0

    def __init__(self, write: Callable[[ControlMessage], Coroutine[Any, Any, bool]]) -> None:
        self._write = write
        self._bell = Doorbell()
        self._writing: concurrent.futures.Future[bool] | None = None
        self._writing_bytes = 0
        self._backlog: collections.deque[memoryview] = collections.deque()
        # Running totals, each written by one thread only.
        self._sent = self._credited = self._delivered = self._consumed = self._reported = 0
        self._ended = False

    def send(self, buffers: list[Buffer]) -> int:
        """Bytes count as sent once gRPC has written them, so exiting is safe."""
        if self._writing is None:
            if self._ended:
                raise EOFError
            if self._sent - self._credited + _CHUNK_BYTES > _WINDOW_BYTES:
                return 0
            chunk = join_prefix(buffers, _CHUNK_BYTES)
            self._writing_bytes = len(chunk)
            self._sent += len(chunk)
            self._writing = loop.submit(self._write(ControlMessage(data=chunk)))
            self._writing.add_done_callback(lambda _: self._bell.ring())
        if not self._writing.done():
            return 0
        if self._writing.cancelled() or not self._writing.result():
            raise EOFError
        self._writing = None
        return traffic.count(self.transport, self._writing_bytes)

    def receive(self, into: memoryview) -> int:
        ended = self._ended  # Read first: a last chunk may arrive between the two tests.
        if not self._backlog:
            if ended:
                raise EOFError
            return 0
        chunk = self._backlog[0]
        count = min(len(chunk), len(into))
        into[:count] = chunk[:count]
        if count < len(chunk):
            self._backlog[0] = chunk[count:]
        else:
            self._backlog.popleft()
        self._consumed += count
        if (unreported := self._consumed - self._reported) >= _WINDOW_BYTES // 4:
            self._reported = self._consumed
            loop.submit(self._write(ControlMessage(consumed=unreported)))
        return count

    def arm(self, reading: bool, writing: bool) -> tuple[int, int]:
        return self._bell.arm()

    def close(self) -> None:
        self._ended = True
        # On the loop, which is the only thread that rings.
        loop.call_soon(self._bell.close)

    def deliver(self, data: bytes) -> None:
        """Take bytes from the stream."""
        self._delivered += len(data)
        if self._delivered - self._consumed > _WINDOW_BYTES:
            self.end()
        elif not self._ended:
            self._backlog.append(memoryview(data))
            self._bell.ring()

    def credit(self, consumed: int) -> None:
        """Note that the other end has made room."""
        self._credited += consumed
        self._bell.ring()

    def end(self) -> None:
        """Note that the stream has ended."""
        self._ended = True
        self._bell.ring()
