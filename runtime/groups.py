"""The groups in which this task runs one client's collectives.

A client names the members itself and orders the calls, so these groups need no leader.
Each of the task's devices in a group is a member in its own right, with its own thread.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ringleader.collective.bootstrap import bootstrap, create_communicator
from ringleader.collective.communicator import Communicator
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.mailbox import Mailbox
from ringleader.collective.mesh import GroupSpec
from ringleader.collective.operations import kinds
from ringleader.collective.operations.kinds import Kind
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidArgumentError, RingleaderError
from ringleader.core.threads import CallQueue
from ringleader.runtime.contacts import Contacts, find_peer


class Lineup(NamedTuple):
    """A group as a client's op names it: its id, and each member's task in rank order."""

    group: str
    tasks: Sequence[str]
    contacts: Contacts = ()


class _LocalMembers:
    def __init__(self, plane: DataPlane, lineup: Lineup) -> None:
        peers = [find_peer(plane.control_plane, task, lineup.contacts) for task in lineup.tasks]
        me = dataclasses.replace(plane.control_plane.identity, incarnation="")
        ranks = [rank for rank, peer in enumerate(peers) if peer.identity == me]
        if not ranks:
            raise InvalidArgumentError("this task is not in the collective's group")
        spec = GroupSpec(lineup.group, f"client group {lineup.group[:6]}", peers)
        self.members = [create_communicator(plane, spec, rank) for rank in ranks]
        self.formed = False
        self._helpers = [CallQueue("ringleader-group") for _ in ranks[1:]]
        self.mailbox = self.members[0].mailbox

    def perform(self, kind: Kind, arguments: Sequence[dict[str, Any]], timeout: float) -> list[Any]:
        formed, self.formed = self.formed, True

        def take_part(member: Communicator, own: dict[str, Any]) -> Any:
            left = timeout
            if not formed:
                deadline = Deadline(timeout)
                bootstrap(member, timeout)
                left = round(deadline.remaining, 3)
            return member.perform(kind, **own, timeout=left)

        first, *rest = zip(self.members, arguments, strict=True)
        others = [
            helper.submit(functools.partial(take_part, *call))
            for helper, call in zip(self._helpers, rest, strict=True)
        ]
        try:
            return [take_part(*first), *(other.result() for other in others)]
        finally:
            if others:
                concurrent.futures.wait(others)

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()
        for member in self.members:
            member.close()


class ClientGroups:
    """One op stream's groups. Any thread may abort; the rest is for the stream's own."""

    def __init__(self, plane: DataPlane) -> None:
        self._plane = plane
        self._lock = threading.Lock()
        self._groups: dict[str, _LocalMembers] = {}
        # An abort may overtake the op that creates its group.
        self._aborts: dict[str | None, RingleaderError] = {}

    def perform(
        self,
        lineup: Lineup,
        kind: Kind,
        arguments: Sequence[dict[str, Any]],
        timeout: float,
    ) -> list[Any]:
        """Call `Communicator.perform` for each of this task's members, in rank order."""
        return self._local(lineup).perform(kind, arguments, timeout)

    @contextlib.contextmanager
    def joint_work(self, lineup: Lineup, timeout: float) -> Iterator[Mailbox]:
        """Run a block that one member on each task runs, and that succeeds on all or on none."""
        if not (local := self._local(lineup)).formed:
            local.perform(kinds.BARRIER, [{}], timeout)
        mesh = local.members[0].mesh
        mesh.needs_next_call = True
        self.check(lineup)
        yield local.mailbox
        mesh.needs_next_call = False
        local.perform(kinds.BARRIER, [{}], timeout)

    def check(self, lineup: Lineup) -> None:
        """Raise if the group's next call is sure to fail."""
        mesh = self._local(lineup).members[0].mesh
        if mesh.calls + 1 > mesh.last_call:
            raise mesh.refusal()

    def withdraw(self, lineup: Lineup, error: RingleaderError) -> None:
        """Have the group's next call fail with `error` on every task, without waiting for them."""
        for member in self._local(lineup).members:
            member.mesh.fail(error, between_calls=True)

    def abort(self, group: str | None, error: RingleaderError) -> None:
        """Break a group, or with None every group, now or when it is created."""
        with self._lock:
            self._aborts[group] = error
            doomed = [local for name, local in self._groups.items() if group in (name, None)]
        for local in doomed:
            for member in local.members:
                member.mesh.fail(error)

    def close(self, group: str) -> None:
        """Leave a group."""
        with self._lock:
            self._aborts.pop(group, None)
            local = self._groups.pop(group, None)
        if local:
            local.close()

    def close_all(self) -> None:
        """Leave every group."""
        for group in list(self._groups):
            self.close(group)

    def _local(self, lineup: Lineup) -> _LocalMembers:
        if (group := lineup.group) not in self._groups:
            created = _LocalMembers(self._plane, lineup)
            with self._lock:
                self._groups[group] = created
                error = self._aborts.get(group) or self._aborts.get(None)
            if error:
                self.abort(group, error)
        return self._groups[group]
