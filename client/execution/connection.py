"""A context's connection to one worker process. Its tensors there end with the connection."""

import asyncio
import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from ringleader.client.execution.holdings import Holdings
from ringleader.client.execution.remote_stream import RemoteStream
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.collective.transport.transfer import TransferClient
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import RingleaderError
from ringleader.proto import worker_pb2
from ringleader.runtime.memory import MemoryUsage

_METHODS = worker_pb2.DESCRIPTOR.services_by_name["Worker"].methods_by_name
# Finalizers only queue releases. If no op is sent, they go after this many seconds.
_RELEASE_INTERVAL = 0.1
_REMEMBERED_TICKS = 5


class Connection:
    """Starts connecting when made. Ops may be queued meanwhile, and fail if it cannot."""

    def __init__(
        self,
        peer: channels.Peer,
        me: Identity,
        settings: Settings,
        replaces: str,
        holdings: Holdings,
    ) -> None:
        self._holdings = holdings
        self.id = random_id()
        self.peer = peer
        self.transfers = TransferClient(peer, me, settings)
        self.lost: RingleaderError | None = None
        # Called on the loop when the connection is lost, before its ops fail.
        self.on_lost: set[Callable[[RingleaderError], None]] = set()
        # The values of the published variables that this client holds, by the worker's keys.
        self.shared_cells: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._streams: list[RemoteStream] = []
        self._spare: list[RemoteStream] = []
        self._attached = asyncio.Event()  # Also set on a loss.
        self._ending = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._request = worker_pb2.AttachRequest(
            connection=self.id, task=peer.name, replaces=replaces
        )
        self._ticks = collections.deque([time.monotonic()], _REMEMBERED_TICKS)
        self._running = loop.submit(self._run(me, settings))

    @property
    def streams(self) -> list[RemoteStream]:
        """Every stream, whether or not an executor has it."""
        return self._streams.copy()

    def borrow_stream(self) -> RemoteStream:
        """Return a stream that no executor has."""
        with self._lock:
            if self._spare:
                return self._spare.pop()
            stream = RemoteStream(self._start, self._holdings)
            self._streams.append(stream)
            return stream

    def give_back(self, stream: RemoteStream) -> None:
        """Keep a stream for the next executor. It stays open to release tensors."""
        self._spare.append(stream)

    async def measure_memory(self, device: int) -> MemoryUsage:
        """Ask the worker what this connection holds on a device."""
        request = worker_pb2.MemoryRequest(connection=self.id, device=device)
        await self._attached.wait()
        if self.lost:
            raise self.lost.reworded()
        try:
            usage = await self._channel.call(_METHODS["MeasureMemory"], request)
        except channels.STREAM_ERRORS as error:
            raise self.peer.lost(error) from None
        except asyncio.CancelledError:
            # Closing a lost connection's channel cancels its calls.
            if self.lost:
                raise self.lost.reworded() from None
            raise
        return MemoryUsage(usage.current, usage.peak, usage.tensors)

    def wait_until_attached(self) -> None:
        """Wait for the call that opens the connection, which another channel's could overtake."""
        if not self._attached.is_set():
            loop.run(self._attached.wait())

    def upload(self, handle: int, device: int, site: str, array: Array) -> None:
        """Store a tensor on the worker."""
        self.wait_until_attached()
        self.transfers.upload(self.id, handle, device, array, site)

    def is_alive(self) -> bool:
        """Whether the worker says, now, that it still has this connection."""
        try:
            loop.run(self.measure_memory(0))
        except RingleaderError:
            return False
        return True

    def close(self, reason: RingleaderError, deadline: Deadline) -> None:
        """Fail what is pending with `reason`, and disconnect."""
        loop.call_soon(self._end, reason)
        # The wait is bounded: in a signal handler, this thread may hold a lock that `_end` needs.
        with contextlib.suppress(TimeoutError):
            self._running.result(deadline.remaining)

    async def _run(self, me: Identity, settings: Settings) -> None:
        async with channels.Channel(self.peer, me, settings) as self._channel:
            self._tasks.append(loop.spawn(self._until_broken(self._attach)))
            while not self._ending.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._ending.wait(), _RELEASE_INTERVAL)
                self._ticks.append(time.monotonic())
                for stream in self._streams:
                    stream.flush()
            await loop.cancel(*self._tasks)
        # gRPC keeps the socket until nothing refers to the channel or its calls.
        self._tasks.clear()
        del self._channel

    async def _attach(self) -> None:
        async for _ in self._channel.call(_METHODS["Attach"], self._request):
            self._attached.set()

    def _start(self, stream: RemoteStream) -> None:
        async def carry() -> None:
            await self._attached.wait()
            await stream.run(self._channel.call(_METHODS["Execute"]), self.id)

        if self.lost:
            stream.lose(self.lost)
        else:
            self._tasks.append(loop.spawn(self._until_broken(carry)))

    async def _until_broken(self, call: Callable[[], Any]) -> None:
        try:
            await call()
        except channels.STREAM_ERRORS as error:
            self._end(self._noting_suspension(self.peer.lost(error)))
        finally:
            self._end(self._noting_suspension(self.peer.lost()))

    def _noting_suspension(self, loss: RingleaderError) -> RingleaderError:
        """A worker that drops a suspended client looks, from here, as if it had died."""
        pause = time.monotonic() - self._ticks[0] - len(self._ticks) * _RELEASE_INTERVAL
        if pause < 1:
            return loss
        return loss.reworded(
            f"{loss}; this process had stood still for {pause:.0f} s, and a worker drops a client "
            "that is suspended for longer than its RINGLEADER_CLIENT_TIMEOUT"
        )

    def _end(self, reason: RingleaderError) -> None:
        if self.lost:
            return
        self.lost = reason = self._holdings.explain(reason)
        self._ending.set()
        self._attached.set()
        for task in self._tasks:
            task.cancel()
        self.transfers.close(reason)
        for callback in self.on_lost.copy():
            callback(reason)
        for stream in self.streams:
            stream.lose(reason)
