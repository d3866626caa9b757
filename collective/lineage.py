"""A process's place in a succession of groups: the one from `init`, and each from `regroup`."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from ringleader.cluster import loop
from ringleader.cluster.membership.records import Member
from ringleader.cluster.membership.standing import Seat
from ringleader.collective import assembly
from ringleader.collective.assembly import Topology
from ringleader.collective.communicator import Communicator
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.mesh import Charter
from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, PeerLostError


class Formed(NamedTuple):
    """A member whose group is ready for its first call."""

    member: Communicator
    topology: Topology
    epoch: int


class Closeable(Protocol):
    """A group."""

    def close(self) -> None:
        """Leave it."""


class Lineage:
    """Holds the seat, and the worker, which `stop` stops when the last group has closed."""

    def __init__(
        self, plane: DataPlane, timeout: float, ordered: bool, stop: Callable[[], None]
    ) -> None:
        self._plane = plane
        self._timeout = timeout
        self._ordered = ordered
        self._stop = stop
        self._seat = Seat()
        self._lock = threading.Lock()
        self._groups: set[Closeable] = set()

    @property
    def knocked(self) -> bool:
        """Whether the leader has said that a task is waiting to be let in."""
        return self._seat.knocked

    def form(self, min_size: int, lost: Iterable[str], deadline: Deadline) -> Formed:
        """Join the next group, however many members are lost meanwhile. A size of 0 is `init`."""
        call = f"regroup(min_size={min_size})" if min_size else "init()"
        entry = self._plane.recorder.begin("membership", call)
        try:
            while True:
                try:
                    formed = self._attempt(min_size, lost, deadline)
                except PeerLostError as error:
                    if deadline.expired:
                        raise DeadlineExceededError(f"no group after {deadline}: {error}") from None
                    lost = error.tasks
                else:
                    entry.end()
                    return formed
        except BaseException as error:
            entry.end(error)
            raise

    def give_up_seat(self) -> None:
        """Have the others stop waiting for this process to regroup."""
        loop.call_soon(self._plane.node.attendant.leave, self._seat)

    def add(self, group: Closeable) -> None:
        """Keep the worker running for a group."""
        with self._lock:
            self._groups.add(group)

    def remove(self, group: Closeable) -> None:
        """Note that a group has closed."""
        with self._lock:
            self._groups.remove(group)
            if not self._groups:
                self._stop()

    def _attempt(self, min_size: int, lost: Iterable[str], deadline: Deadline) -> Formed:
        node = self._plane.node
        roster = loop.run(node.join(self._seat, min_size, lost, deadline))
        rank = roster.members.index(Member(node.identity.task, node.identity.incarnation))
        peers = [node.peer(*member) for member in roster.members]
        charter = Charter(roster.id, f"epoch {roster.epoch}", peers, roster.epoch)
        member = assembly.enrol(self._plane, charter, rank, self._timeout, self._ordered)
        try:
            # The others have the roster too, so a late one is worth a moment past the deadline.
            topology = assembly.assemble(member, round(max(deadline.remaining, 1.0), 3))
        except BaseException:
            member.close()
            raise
        return Formed(member, topology, roster.epoch)
