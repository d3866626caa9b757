"""Puts a task's `Standing` on the network."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any

from ringleader.cluster.membership import messages
from ringleader.cluster.membership.records import Member, Roster
from ringleader.cluster.membership.standing import Seat, Standing
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import PermissionDeniedError
from ringleader.proto import membership_pb2


class MemberService:
    """Answers whichever of `tasks` leads. Use it on the event loop."""

    def __init__(self, me: Identity, tasks: Collection[str]) -> None:
        # Functions that are given the id, this task's rank and the epoch of each group left.
        self.on_leave: list[Callable[[str, int, int], None]] = []
        self._task = me.task
        self._tasks = set(tasks)
        self._standing = Standing(Member(me.task, me.incarnation), self._left)
        self._changed = asyncio.Event()
        self._stream: asyncio.Future[None] | None = None
        self._probes: dict[str, asyncio.Task[None]] = {}

    @property
    def insiders(self) -> set[Member]:
        """See `Standing.insiders`."""
        return self._standing.insiders

    async def apply(self, seat: Seat, min_size: int) -> Roster:
        """Leave the seat's group, and wait for its next. A `min_size` of 0 is for `init`."""
        self._standing.apply(seat, min_size)
        self._announce()
        try:
            while seat.roster is None:
                await self._changed.wait()
        except asyncio.CancelledError:
            self.rest(seat)
            raise
        return seat.roster

    def rest(self, seat: Seat) -> None:
        """Be in no group and ask for none, but keep the seat."""
        self._standing.rest(seat)
        self._announce()

    def leave(self, seat: Seat) -> None:
        """Give a seat up for good."""
        self._standing.leave(seat)
        self._announce()

    def doubt(self, tasks: Iterable[str], is_silent: Callable[[str], Awaitable[bool]]) -> None:
        """Keep the leader told which of these tasks we cannot reach, until we can."""

        async def probe(task: str) -> None:
            try:
                while await is_silent(task):
                    self._standing.unreachable.add(task)
                    self._announce()
            finally:
                del self._probes[task]
                self._standing.unreachable.discard(task)
                self._announce()

        for task in self._tasks.intersection(tasks) - self._probes.keys():
            self._probes[task] = loop.spawn(probe(task))

    async def close(self) -> None:
        """Stop probing."""
        await loop.cancel(*self._probes.values())

    async def watch(self, _: Any, context: channels.Context, sender: Identity) -> None:
        """Serve `Membership.Watch`."""
        if sender.task not in self._tasks:
            raise PermissionDeniedError("only the cluster's tasks may lead it")
        self._hang_up()
        replaced = self._stream = asyncio.get_running_loop().create_future()
        reading = asyncio.create_task(self._obey(context, replaced))
        writing = loop.spawn(self._report(context))
        try:
            await asyncio.wait([reading, replaced], return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                reading.result()
        finally:
            reading.cancel()
            writing.cancel()
            if self._stream is replaced:
                self._hang_up()

    async def _obey(self, context: channels.Context, replaced: asyncio.Future[None]) -> None:
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while isinstance(message := await context.read(), membership_pb2.Notice):
                if replaced.done():
                    return
                self._standing.hear(messages.decode_notice(message))
                self._announce()

    async def _report(self, context: channels.Context) -> None:
        sent = None
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while True:
                changed, report = self._changed, self._standing.report()
                if report != sent:
                    full, sent = self._standing.report(first=sent is None), report
                    await context.write(messages.encode_report(full))
                await changed.wait()

    def _hang_up(self) -> None:
        if self._stream is not None:
            self._stream.set_result(None)
            self._stream = None
            self._standing.hang_up()

    def _left(self, roster: Roster) -> None:
        rank = [member.task for member in roster.members].index(self._task)
        for callback in self.on_leave:
            callback(roster.id, rank, roster.epoch)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
