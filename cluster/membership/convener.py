"""Puts a leader's `Registrar` on the network.

Its streams are also how it tells the dead from the slow. One that is refused or stops answering
pings leads to a task that is lost, and one that merely says nothing to a task that is busy.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from ringleader.cluster.election.elector import Arbiter
from ringleader.cluster.membership import messages
from ringleader.cluster.membership.records import Absence, Notice, Report
from ringleader.cluster.membership.registrar import Registrar, Team
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.handshake import random_id

_log = logging.getLogger(__name__)


class Convener:
    """Forms groups for as long as one reign lasts. Use it on the event loop.

    `watch` opens a `Watch` call to a task or a voter.
    """

    def __init__(
        self,
        me: str,
        teams: Sequence[Team],
        arbiter: Arbiter,
        watch: Callable[[str], AbstractAsyncContextManager[Any]],
    ) -> None:
        self.registrar = Registrar(teams, arbiter.voters, random_id)
        self._me = me
        self._arbiter = arbiter
        self._term = arbiter.term
        self._retired = arbiter.retired
        self._open_watch = watch
        self._outboxes: dict[str, asyncio.Queue[Notice]] = {}
        self._news = asyncio.Event()
        # Set, and replaced, when a regroup begins: whoever has come back should be in it.
        self._wanted = asyncio.Event()
        self._applying: set[str] = set()
        self._tasks = [loop.spawn(self._watch(task)) for task in self.registrar.sightings]
        self._tasks.append(loop.spawn(self._decide()))

    def review(self) -> bool:
        """Take in the arbiter's news, and return whether the reign goes on."""
        if self._arbiter.leader != self._me or self._arbiter.term != self._term:
            self._term = -1  # No term matches it, so a reign that has ended stays ended.
            for task in self._tasks:
                task.cancel()
        elif self._arbiter.retired != self._retired:
            self._retired = self._arbiter.retired
            self._news.set()
        return self._term >= 0

    async def close(self) -> None:
        """End the reign, and wait until the streams have closed."""
        await loop.cancel(*self._tasks)

    async def _decide(self) -> None:
        # In a task of its own, so that a burst of reports leads to one decision.
        while await self._news.wait() and self.review():
            self._news.clear()
            for task, notice in self.registrar.decide(self._retired):
                self._outboxes[task].put_nowait(notice)

    async def _watch(self, task: str) -> None:
        backoff = Backoff()
        while True:
            async with self._open_watch(task) as call:
                absence = await self._converse(task, call)
                if absence is not (before := self.registrar.sightings[task]):
                    _log.debug("%s: %s is %s", self._me, task, absence.name.lower())
                    self.registrar.lose(task, absence)
                    self._news.set()
                    backoff = Backoff() if isinstance(before, Report) else backoff
                    self._applying.discard(task)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(backoff.pause):
                    await self._wanted.wait()

    def _hear(self, task: str, report: Report) -> None:
        self.registrar.hear(task, report)
        self._news.set()
        if not any(claim.applying and claim.min_size for claim in report.claims):
            self._applying.discard(task)
        elif task not in self._applying:
            if not self._applying:
                self._wanted.set()
                self._wanted = asyncio.Event()
            self._applying.add(task)

    async def _converse(self, task: str, call: Any) -> Absence:
        """Carry one stream, and return what its end says of the task."""
        sending = None
        try:
            async for message in call:
                if sending is None:
                    self._outboxes[task] = asyncio.Queue()
                    sending = loop.spawn(_send(self._outboxes[task], call))
                self._hear(task, messages.decode_report(message))
        except channels.STREAM_ERRORS as error:
            if channels.was_refused(error):
                return Absence.GONE
            # A connection that worked and then closed says nothing yet: try another.
            if sending is None or channels.went_silent(error):
                return Absence.SILENT
        finally:
            if sending:
                sending.cancel()
        return Absence.AWAITED


async def _send(outbox: asyncio.Queue[Notice], call: Any) -> None:
    # If a write fails, the reader learns why.
    with contextlib.suppress(*channels.STREAM_ERRORS):
        while True:
            await call.write(messages.encode_notice(await outbox.get()))
