"""Runs a task's `MemberState` over gRPC."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from typing import Any

from ringleader.cluster.config.moves import Moves
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.member import MemberState, Slot
from ringleader.cluster.membership.messages import MemberId, Membership
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.deadline import Deadline
from ringleader.core.errors import PermissionDeniedError
from ringleader.proto import membership_pb2

# How long a healthy member may take to learn that its group has broken, and to tell the leader.
GRACE_SECONDS = 1.0


class MemberService:
    """Answers whichever of `tasks` leads. Use it on the event loop."""

    def __init__(self, me: Identity, tasks: Collection[str]) -> None:
        # Functions that are given the id, this task's rank and the epoch of each group left.
        self.on_release: list[Callable[[str, int, int], None]] = []
        self.state = MemberState(MemberId(me.task, me.incarnation), self._left)
        self._task = me.task
        self._tasks = set(tasks)
        self._changed = asyncio.Event()
        # Resolved to end the current leader's stream.
        self._stream: asyncio.Future[None] | None = None
        self._grace = Deadline(0)

    async def request(self, slot: Slot, min_size: int, patience: Deadline) -> Membership:
        """Leave the slot's group, and wait for its next. A `min_size` of 0 is for `init`.

        Once `patience` has expired, ask that the members who are late be evicted.
        """
        self.state.request(slot, min_size)
        self._notify()
        try:
            while slot.current is None:
                left = max(patience.remaining, self._grace.remaining)
                if not (left or slot.timed_out or slot.membership):
                    self.state.time_out(slot)
                    self._notify()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left or None):
                        await self._changed.wait()
        except asyncio.CancelledError:
            self.withdraw(slot)
            raise
        return slot.current

    def withdraw(self, slot: Slot) -> None:
        """Be in no group and request none, but keep the slot."""
        self.state.withdraw(slot)
        self._notify()

    def leave(self, slot: Slot) -> None:
        """Give a slot up for good."""
        self.state.leave(slot)
        self._notify()

    def learn(self, moves: Moves) -> None:
        """Take moves that came some other way than from the leader, and pass them on to it."""
        known = dict(self.state.moves)
        self.state.learn(moves)
        if self.state.moves != known:
            self._grace = Deadline(GRACE_SECONDS)
            self._notify()

    def set_unreachable(self, task: str, is_unreachable: bool) -> None:
        """Tell the leader that this task cannot reach another, or now can."""
        (self.state.unreachable.add if is_unreachable else self.state.unreachable.discard)(task)
        self._notify()

    async def watch(self, _: Any, context: channels.Context, sender: Identity) -> None:
        """Serve `Membership.Watch`."""
        if sender.task not in self._tasks:
            raise PermissionDeniedError("only the cluster's tasks may lead it")
        self._disconnect()
        replaced = self._stream = asyncio.get_running_loop().create_future()
        reading = asyncio.create_task(self._read(context, replaced))
        writing = loop.spawn(self._write(context))
        try:
            await asyncio.wait([reading, replaced], return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                reading.result()
        finally:
            reading.cancel()
            writing.cancel()
            if self._stream is replaced:
                self._disconnect()

    async def _read(self, context: channels.Context, replaced: asyncio.Future[None]) -> None:
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while isinstance(message := await context.read(), membership_pb2.LeaderMessage):
                if replaced.done():
                    return
                self.state.on_message(wire.decode_message(message))
                if message.moves or message.action in (message.PROPOSE, message.ABORT):
                    self._grace = Deadline(GRACE_SECONDS)
                self._notify()

    async def _write(self, context: channels.Context) -> None:
        sent = None
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while True:
                changed, report = self._changed, self.state.report()
                if report != sent:
                    full, sent = self.state.report(first=sent is None), report
                    await context.write(wire.encode_report(full))
                await changed.wait()

    def _disconnect(self) -> None:
        if self._stream is not None:
            self._stream.set_result(None)
            self._stream = None
        self.state.on_disconnect()
        self._grace = Deadline(GRACE_SECONDS)
        self._notify()

    def _left(self, membership: Membership) -> None:
        rank = [member.task for member in membership.members].index(self._task)
        for callback in self.on_release:
            callback(membership.id, rank, membership.epoch)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
