"""Runs the leader's `LeaderState` over gRPC.

The streams are also its failure detector: a task whose stream is refused is dead, one that misses
pings is unreachable, and one that only says nothing is busy.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.cluster.config.moves import Move, Moves, merge
from ringleader.cluster.election.elector import LeaderElector
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.leader import LeaderState, World
from ringleader.cluster.membership.messages import LeaderMessage, MemberReport, NoReport
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.disconnects import Disconnect, classify
from ringleader.cluster.rpc.handshake import random_id

# A decision looks at every task, so one for each report would be most of a large cluster's regroup.
PAUSE_PER_TASK = 50e-6

_log = logging.getLogger(__name__)


class LeaderService:
    """Forms groups for one term. `watch` opens a `Watch` call. Use it on the event loop."""

    def __init__(
        self,
        me: str,
        worlds: Sequence[World],
        elector: LeaderElector,
        watch: Callable[[str], contextlib.AbstractAsyncContextManager[Any]],
    ) -> None:
        self.state = LeaderState(worlds, elector.voters, random_id)
        self._me = me
        self._elector = elector
        self._term = elector.term
        self._retired = elector.retired
        self._watch = watch
        self._outboxes: dict[str, asyncio.Queue[LeaderMessage | Moves]] = {}
        self._changed = asyncio.Event()
        self._turns = asyncio.Lock()
        # Cuts every backoff short when a regroup begins, so that it includes whoever is back.
        self._reconnect = asyncio.Event()
        self._regrouping: set[str] = set()
        self._streams: dict[str, asyncio.Task[None]] = {}
        # The moves that the streams go by.
        self._moves: dict[str, Move] = {}
        self._deciding = loop.spawn(self._decide())
        self._match_streams()

    def on_announce(self, task: str, address: str) -> None:
        """Dial an unlisted task."""
        self.state.on_announce(task, address)
        self._changed.set()

    def check_term(self) -> bool:
        """Return whether this task is still elected in its term. If it is not, stop for good."""
        if not self._elector.is_elected or self._elector.term != self._term:
            self._term = -1
            for task in (self._deciding, *self._streams.values()):
                task.cancel()
        elif self._elector.retired != self._retired:
            self._retired = self._elector.retired
            self._changed.set()
        return self._term >= 0

    async def close(self) -> None:
        """Stop, and wait until the streams have closed."""
        await loop.cancel(self._deciding, *self._streams.values())

    async def _decide(self) -> None:
        # In a task of its own, so that a burst of reports leads to one decision.
        while await self._changed.wait() and self.check_term():
            self._changed.clear()
            for task, message in self.state.decide(self._retired):
                self._outboxes[task].put_nowait(message)
            self._match_streams()
            await asyncio.sleep(PAUSE_PER_TASK * len(self.state.reports))

    def _match_streams(self) -> None:
        """Dial the tasks that the state has learned of, and hang up on those it has forgotten."""
        moved = merge(self._moves, self.state.moves)
        for task in (self._streams.keys() - self.state.reports.keys()).union(moved):
            self._streams.pop(task).cancel()
            self._outboxes.pop(task, None)
            self._regrouping.discard(task)
        for task in self.state.reports:
            if task not in self._streams:
                self._streams[task] = loop.spawn(self._stay_connected(task))

    async def _stay_connected(self, task: str) -> None:
        backoff = Backoff()
        while True:
            await _take_turn(self._turns)
            async with self._watch(task) as call:
                why = await self._run_stream(task, call)
                loop.raise_if_cancelled()
                if why is not (before := self.state.reports[task]):
                    _log.debug("%s: %s is %s", self._me, task, why.name.lower())
                    self.state.on_disconnect(task, why)
                    self._changed.set()
                    backoff = Backoff() if isinstance(before, MemberReport) else backoff
                    self._regrouping.discard(task)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(backoff.pause):
                    await self._reconnect.wait()

    def _on_report(self, task: str, report: MemberReport) -> None:
        self.state.on_report(task, report)
        if self.state.moves != self._moves:
            self._match_streams()
        self._changed.set()
        if not any(slot.requesting and slot.min_size for slot in report.slots):
            self._regrouping.discard(task)
            return
        if not self._regrouping:
            self._reconnect.set()
            self._reconnect = asyncio.Event()
        self._regrouping.add(task)

    async def _run_stream(self, task: str, call: Any) -> NoReport:
        """Carry one stream, and return what its end says of the task."""
        sending = None
        try:
            async for report in call:
                loop.raise_if_cancelled()
                if sending is None:
                    self._outboxes[task] = asyncio.Queue()
                    sending = loop.spawn(_send(self._outboxes[task], call, self._turns))
                self._on_report(task, wire.decode_report(report))
        except channels.STREAM_ERRORS as error:
            if (cause := classify(error)) is Disconnect.REFUSED:
                return NoReport.DEAD
            # If a connection worked and then closed, only the next attempt can tell why.
            if sending is None or cause in (Disconnect.PING_TIMEOUT, Disconnect.TIMED_OUT):
                return NoReport.UNREACHABLE
        finally:
            if sending:
                sending.cancel()
        return NoReport.PENDING


async def _send(
    outbox: asyncio.Queue[LeaderMessage | Moves], call: Any, turns: asyncio.Lock
) -> None:
    # If a write fails, the reader learns why.
    with contextlib.suppress(*channels.STREAM_ERRORS):
        while True:
            message = await outbox.get()
            await _take_turn(turns)
            await call.write(wire.encode_message(message))


async def _take_turn(turns: asyncio.Lock) -> None:
    """Let one stream go at each turn of the loop, or a thousand would hold up the heartbeats."""
    async with turns:
        await asyncio.sleep(0)
