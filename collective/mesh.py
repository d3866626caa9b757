"""One member's links to the rest of its group, and what their lifelines say of the group's health.

Links are made when first needed, and the lower rank dials. A failure spreads from lifeline to
lifeline, so every member raises the root cause rather than the loss of the neighbour who told it.
"""

import asyncio
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

from ringleader.cluster import loop, rpc
from ringleader.cluster.handshake import Identity
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.transport import lifeline
from ringleader.collective.transport.lifeline import Lifeline
from ringleader.collective.transport.link import Link
from ringleader.collective.transport.wire import Wire
from ringleader.core.encoding import decode_error, encode_error
from ringleader.core.errors import PeerLostError, PermissionDeniedError, RingleaderError
from ringleader.proto.data_plane_pb2 import Farewell, Hello

# A rank may finish its last call and exit without a farewell while we are still reading what it
# sent. So a death breaks the group only after this many seconds.
_GRACE = 0.3
_VERDICT_TIMEOUT = _GRACE + 1


class Mesh:
    """Make it on the event loop. The methods that are not coroutines may be called anywhere."""

    def __init__(self, plane: DataPlane, group: str, rank: int, peers: list[rpc.Peer]) -> None:
        self.plane = plane
        self.rank = rank
        self.peers = peers
        self.links: dict[int, Link] = {}
        self.wire = Wire(self.links, self.connect)
        self.failure: RingleaderError | None = None
        # Functions that end this member's waits.
        self.interrupts: list[Callable[[], None]] = [self.wire.interrupt]
        # The number of the latest call, and of the last one that can still succeed.
        self.calls = -1  # Assembling the group is call 0.
        self.last_call: float = math.inf

        self._group = group
        self._failing = threading.RLock()
        self._failed = threading.Event()
        self._departure: RingleaderError | None = None
        self._wanted: set[int] = set()
        self._attempts: dict[int, asyncio.Task[None]] = {}
        self._streams: set[asyncio.Future[None]] = set()
        self._farewell: asyncio.Future[Farewell] = asyncio.get_running_loop().create_future()
        plane.enrol(group, rank, self)

    def describe(self, rank: int) -> str:
        """Name a member in a message."""
        return f"rank {rank} ({self.peers[rank].identity.task})"

    def connect(self, rank: int) -> None:
        """Begin making the link to `rank`, if that has not begun."""
        if rank not in self._wanted:
            self._wanted.add(rank)
            loop.call_soon(self._attempt, rank)

    def fail(self, error: RingleaderError) -> RingleaderError:
        """Break the group on every member, and return a copy of the root cause."""
        with self._failing:
            if self.failure is None:
                self.failure, self.last_call = error.reworded(), -math.inf
                self._failed.set()
                loop.call_soon(self._leave, Farewell(error=encode_error(error)))
                for interrupt in self.interrupts:
                    interrupt()
            return self.failure.reworded()

    def refusal(self) -> RingleaderError:
        """Return why a call past `last_call` cannot be made."""
        cause = self.failure or self._departure
        assert cause is not None
        return self.fail(cause)

    def explain_closed(self, rank: int) -> RingleaderError:
        """Return why a link closed. A socket cannot say, but its lifeline is about to."""
        self._failed.wait(_VERDICT_TIMEOUT)
        return self.fail(self.peers[rank].lost())

    async def close(self) -> None:
        """Say farewell and release every link. No call may be running."""
        self._leave(Farewell(calls=max(self.calls, 0)))
        if self._streams:
            await asyncio.wait(self._streams)
        with self._failing:
            self.interrupts = []
        self.wire.close()
        while self.links:
            self.links.popitem()[1].close()

    async def accept(self, line: Lifeline, hello: Hello, sender: Identity) -> None:
        """Take a stream that another member opened."""
        rank = hello.from_rank
        if rank >= len(self.peers) or not self.peers[rank].identity.admits(sender):
            raise PermissionDeniedError(f"the caller is not rank {rank} of this group")
        line.peer = self.peers[rank]
        if hello.purpose == Hello.WATCH:
            await self._hold(line)
            return
        await self.plane.answer(line)
        # If the dialler gave up, our own watch on it will tell us why.
        if line.link is not None:
            if watch := self._attempts.pop(rank, None):
                watch.cancel()
            await self._keep(rank, line)

    def _attempt(self, rank: int) -> None:
        if rank in self.links or self._farewell.done():
            return
        hello = Hello(
            purpose=Hello.COLLECTIVE if self.rank < rank else Hello.WATCH,
            group=self._group,
            from_rank=self.rank,
            to_rank=rank,
        )
        node = self.plane.node

        async def keep(line: Lifeline) -> None:
            self._attempts.pop(rank, None)
            await self._keep(rank, line)

        dialling = lifeline.dial(self.peers[rank], hello, node.identity, node.settings, keep)
        self._attempts[rank] = loop.spawn(dialling)
        self._track(self._attempts[rank])

    async def _keep(self, rank: int, line: Lifeline) -> None:
        line.ended.add_done_callback(functools.partial(self._judge, rank))
        if line.link is not None and (self._farewell.done() or rank in self.links):
            line.link.close()
        elif line.link is not None:
            self.links[rank] = line.link
            self.wire.wake()
        await self._hold(line)

    async def _hold(self, line: Lifeline) -> None:
        """Keep a stream open until either end leaves."""
        listening = loop.spawn(line.listen())
        self._track(listening)
        try:
            ends: list[asyncio.Future[Any]] = [listening, self._farewell]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self._farewell.done():
                await line.part(self._farewell.result())
        finally:
            listening.cancel()

    def _judge(self, rank: int, ended: asyncio.Future[Farewell | RingleaderError]) -> None:
        verdict = ended.result()
        if self._farewell.done():
            return
        if isinstance(verdict, RingleaderError):
            asyncio.get_running_loop().call_later(_GRACE, self.fail, verdict)
        elif verdict.HasField("error"):
            self.fail(decode_error(verdict.error))
        else:
            self._note_departure(rank, verdict.calls)

    def _note_departure(self, rank: int, calls: int) -> None:
        """A member that has left disturbs only the calls that it did not make."""
        with self._failing:
            if calls < self.last_call:
                self._departure = PeerLostError(
                    f"{self.describe(rank)} left the group without making call {calls + 1}",
                    tasks=[self.peers[rank].identity.task],
                )
                self.last_call = calls
        if self.calls > self.last_call:
            self.refusal()

    def _leave(self, farewell: Farewell) -> None:
        if not self._farewell.done():
            self._farewell.set_result(farewell)
            self.plane.withdraw(self._group, self.rank, farewell)
            while self._attempts:
                self._attempts.popitem()[1].cancel()

    def _track(self, task: asyncio.Future[None]) -> None:
        self._streams.add(task)
        task.add_done_callback(self._streams.discard)
