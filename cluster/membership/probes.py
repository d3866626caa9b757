"""Finds out which of the tasks that broke a group are cut off from this one."""

import asyncio
from collections.abc import Collection

from ringleader.cluster.membership.directory import Directory
from ringleader.cluster.membership.member_service import MemberService
from ringleader.cluster.membership.messages import MemberId, Membership
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient, Refused
from ringleader.core.deadline import Deadline
from ringleader.core.errors import UnavailableError

_PROBE_SECONDS = 1.0
# An unlisted task whose host has gone never comes back, and never refuses a connection.
_MAX_UNLISTED_SECONDS = 600.0


class Probes:
    """Reports a task to the leader for as long as we cannot reach it. Use it on the event loop."""

    def __init__(self, directory: Directory, client: ClusterClient, members: MemberService) -> None:
        self._directory, self._client, self._members = directory, client, members
        self._running: dict[str, asyncio.Task[None]] = {}
        self._last_lost: set[MemberId] = set()

    def start(self, lost: Collection[str], group: Membership | None) -> None:
        """Probe the tasks whose loss broke a group, if this task is still in it."""
        # A refusal usually means a death, which the leader sees for itself. But a process that was
        # lost from two groups in a row had lived to join the second, so a firewall is refusing.
        lost_again: set[str] = set()
        if group:
            members = {member for member in group.members if member.task in lost}
            lost_again, self._last_lost = {m.task for m in members & self._last_lost}, members
        unlisted = self._directory.unlisted()
        for task in set(lost) - {self._client.me.task, *self._running}:
            if task in unlisted or self._directory.is_listed(task):
                peer = self._directory.peer(task)
                self._running[task] = loop.spawn(self._run(peer, task in lost_again))

    async def close(self) -> None:
        """Stop probing."""
        await loop.cancel(*self._running.values())

    async def _run(self, peer: channels.Peer, is_alive: bool) -> None:
        task = peer.identity.task
        is_listed = self._directory.is_listed(task)
        limit = Deadline(None if is_listed else _MAX_UNLISTED_SECONDS)
        answers = Busy if is_alive else Busy | Refused
        try:
            while not limit.expired:
                pace = Deadline(_PROBE_SECONDS)
                reply = await self._client.ask(peer, pace.timeout)
                if not isinstance(reply, UnavailableError) or isinstance(reply, answers):
                    return
                await asyncio.sleep(pace.remaining)
                self._members.set_unreachable(task, True)
                peer = self._directory.peer(task) if is_listed else peer
        finally:
            del self._running[task]
            self._members.set_unreachable(task, False)
