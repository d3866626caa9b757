"""The groups in which this task runs one client's collectives.

A client names the ranks itself and orders the calls, so these groups need no leader.
Each of the task's devices in a group is a rank of its own, with its own thread.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ringleader.collective.calls.mailbox import Mailbox
from ringleader.collective.communicator import Communicator
from ringleader.collective.lifecycle.bootstrap import bootstrap, create_communicator
from ringleader.collective.mesh.data_plane import DataPlane
from ringleader.collective.mesh.mesh import GroupSpec
from ringleader.collective.operations import kinds
from ringleader.collective.operations.kinds import Kind
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidArgumentError, RingleaderError
from ringleader.core.process.threads import CallQueue
from ringleader.runtime.contacts import Contacts, find_peer

T = TypeVar("T")
# Gets a rank's communicator, its index among the task's own, and what is left of the timeout.
_Work: TypeAlias = Callable[[Communicator, int, float], T]


class GroupRef(NamedTuple):
    """A group as a client's op names it: its id, and each rank's task."""

    group: str
    tasks: Sequence[str]
    contacts: Contacts = ()


class _LocalRanks:
    def __init__(self, plane: DataPlane, group_ref: GroupRef) -> None:
        control_plane = plane.control_plane
        peers = [find_peer(control_plane, task, group_ref.contacts) for task in group_ref.tasks]
        me = dataclasses.replace(control_plane.identity, incarnation="")
        ranks = [rank for rank, peer in enumerate(peers) if peer.identity == me]
        if not ranks:
            raise InvalidArgumentError("this task is not in the collective's group")
        spec = GroupSpec(group_ref.group, f"client group {group_ref.group[:6]}", peers)
        self.communicators = [create_communicator(plane, spec, rank) for rank in ranks]
        self.formed = False
        self._threads = [CallQueue("ringleader-group") for _ in ranks[1:]]
        self.mailbox = self.communicators[0].mailbox

    def run(self, work: _Work[T], timeout: float) -> list[T]:
        formed, self.formed = self.formed, True

        def run(index: int, communicator: Communicator) -> T:
            left = timeout
            if not formed:
                deadline = Deadline(timeout)
                bootstrap(communicator, timeout)
                left = round(deadline.remaining, 3)
            return work(communicator, index, left)

        first, *rest = enumerate(self.communicators)
        others = [
            thread.submit(functools.partial(run, *call))
            for thread, call in zip(self._threads, rest, strict=True)
        ]
        try:
            return [run(*first), *(other.result() for other in others)]
        finally:
            if others:
                concurrent.futures.wait(others)

    def close(self) -> None:
        for thread in self._threads:
            thread.close()
        for communicator in self.communicators:
            communicator.close()


class ClientGroups:
    """One op stream's groups. Any thread may abort; the rest is for the stream's own."""

    def __init__(self, plane: DataPlane) -> None:
        self._plane = plane
        self._lock = threading.Lock()
        self._groups: dict[str, _LocalRanks] = {}
        # An abort may overtake the op that creates its group.
        self._aborts: dict[str | None, RingleaderError] = {}
        self._deferring: set[Communicator] = set()

    def perform(
        self, group_ref: GroupRef, kind: Kind, arguments: Sequence[dict[str, Any]], timeout: float
    ) -> list[Any]:
        """Call `Communicator.perform` for each of this task's ranks, in order."""
        return self.run(
            group_ref,
            lambda each, i, left: each.perform(kind, **arguments[i], timeout=left),
            timeout,
        )

    def run(self, group_ref: GroupRef, work: _Work[T], timeout: float) -> list[T]:
        """Call `work` for each of this task's ranks at once."""
        return self._local(group_ref).run(work, timeout)

    @contextlib.contextmanager
    def all_or_none(self, group_ref: GroupRef, timeout: float) -> Iterator[Mailbox]:
        """Run a block that one rank on each task runs, and that succeeds on all or on none."""
        if not (local := self._local(group_ref)).formed:
            self.perform(group_ref, kinds.BARRIER, [{}], timeout)
        mesh = local.communicators[0].mesh
        mesh.needs_next_call = True
        mesh.check_next_call()
        yield local.mailbox
        mesh.needs_next_call = False
        self.perform(group_ref, kinds.BARRIER, [{}], timeout)

    def check(self, group_ref: GroupRef) -> None:
        """Raise if the group's next call is sure to fail."""
        self._local(group_ref).communicators[0].mesh.check_next_call()

    def withdraw(self, group_ref: GroupRef, error: RingleaderError) -> None:
        """Have the group's next call fail with `error` on every task, without waiting for them."""
        for communicator in self._local(group_ref).communicators:
            communicator.mesh.fail(error, between_calls=True)

    def abort(self, group: str | None, error: RingleaderError) -> None:
        """Break a group, or with None every group, now or when it is created."""
        with self._lock:
            self._aborts[group] = error
            affected = [local for name, local in self._groups.items() if group in (name, None)]
            ranks = [c for each in affected for c in each.communicators if c not in self._deferring]
        for communicator in ranks:
            communicator.mesh.fail(error)

    @contextlib.contextmanager
    def deferring_aborts(self, communicator: Communicator) -> Iterator[None]:
        """Keep `abort` from a rank until the end of a block, or raise if it has come already."""
        with self._lock:
            if error := self._abort_of(communicator.mesh.group):
                raise error.reworded()
            self._deferring.add(communicator)
        try:
            yield
        finally:
            with self._lock:
                self._deferring.remove(communicator)
                error = self._abort_of(communicator.mesh.group)
            if error:
                communicator.mesh.fail(error)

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

    def _abort_of(self, group: str) -> RingleaderError | None:
        return self._aborts.get(group) or self._aborts.get(None)

    def _local(self, group_ref: GroupRef) -> _LocalRanks:
        if (group := group_ref.group) not in self._groups:
            created = _LocalRanks(self._plane, group_ref)
            with self._lock:
                self._groups[group] = created
                error = self._abort_of(group)
            if error:
                self.abort(group, error)
        return self._groups[group]
