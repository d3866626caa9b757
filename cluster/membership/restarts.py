"""Lets a restarted rank come back, after a rendezvous, as its old task at a new address.

Such a rank knows only where the rendezvous was. So while the job lacks a rank, rank 0 serves the
rendezvous again, and while it lacks rank 0, others keep calling there to tell the next one of the
job. Only rank 0 numbers moves. They spread from there through the leader.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NoReturn

from ringleader.cluster.bootstrap import rendezvous
from ringleader.cluster.bootstrap.rendezvous_job import RendezvousJob
from ringleader.cluster.bootstrap.reopened_rendezvous import ReopenedRendezvous
from ringleader.cluster.config import moves
from ringleader.cluster.membership.member_service import MemberService
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import ClusterClient
from ringleader.core.errors import AlreadyExistsError, UnavailableError
from ringleader.proto.cluster_pb2 import TaskDescription

# Most regroups are over sooner, and so cost nothing here.
_PAUSE_SECONDS = 0.5
_ASK_SECONDS = 2.0
# Later ranks call less often, since one is enough.
_RANKS_AT_FULL_SPEED = 16


class Restarts:
    """One rank's part. `resign` is called if its own task is taken. Use it on the event loop."""

    def __init__(
        self,
        job: RendezvousJob,
        members: MemberService,
        client: ClusterClient,
        peer: Callable[[str], channels.Peer],
        resign: Callable[[], Awaitable[None]],
    ) -> None:
        self._job, self._members, self._client, self._peer = job, members, client, peer
        members.state.moves = job.moves
        self._tasks = job.cluster.tasks
        self._me = self._tasks[job.spec.rank]
        self._address = job.cluster.address(self._me)
        self._service: ReopenedRendezvous | None = None
        self._is_replaced = asyncio.Event()
        self._running = loop.spawn(self._run(resign))

    async def fail_if_replaced(self) -> NoReturn:
        """Wait until another process has taken this one's task, and raise."""
        await self._is_replaced.wait()
        raise AlreadyExistsError(
            f"{self._me} was restarted at {self._job.moves[self._me].address} while this process "
            "did not answer"
        )

    async def close(self) -> None:
        """Stop calling, and free the rendezvous's port."""
        await loop.cancel(self._running)
        await self._serve(False)

    async def _run(self, resign: Callable[[], Awaitable[None]]) -> None:
        rank, rounds = self._job.spec.rank, 0
        while self._job.address(self._me) == self._address:
            rounds += 1
            await asyncio.sleep(_PAUSE_SECONDS * max(1, rank / _RANKS_AT_FULL_SPEED))
            is_waiting = any(slot.requesting for slot in self._members.state.slots)
            groups = self._latest_groups()
            if rank == 0:
                await self._serve(is_waiting or any(len(g) < len(self._tasks) for g in groups))
            elif is_waiting or any(group[:1] == [self._me] for group in groups):
                self._members.learn(
                    await rendezvous.remind(self._job, self._client.settings, _ASK_SECONDS)
                )
            if is_waiting:
                # No leader calls a process that has been replaced, so it must ask.
                other = self._peer(self._tasks[(rank + rounds) % len(self._tasks)])
                if isinstance(
                    reply := await self._client.ask(other, _ASK_SECONDS), TaskDescription
                ):
                    self._members.learn(moves.decode(reply.moves))
        self._is_replaced.set()
        await resign()
        await self._serve(False)

    def _latest_groups(self) -> list[list[str]]:
        """Return the listed members of the latest group in each history that this task is in."""
        state = self._members.state
        latest = (state.histories[slot.history][-1] for slot in state.slots if slot.history)
        listed = set(self._tasks)
        return [[task for task, _ in each.members if task in listed] for each in latest]

    async def _serve(self, is_needed: bool) -> None:
        if is_needed and not self._service:
            # Another job may have the port for a rendezvous of its own.
            with contextlib.suppress(UnavailableError):
                self._service = ReopenedRendezvous(self._job, self._client, self._members.learn)
        elif self._service and not is_needed:
            await self._service.stop()
            self._service = None
