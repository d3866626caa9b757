"""What a leader and its tasks tell each other."""

import enum
import types
from collections.abc import Mapping
from typing import NamedTuple

from ringleader.cluster.config.moves import Moves

# The `min_size` of a request from `init`, which leaves the size to the running members.
IN_INIT = 0


class MemberId(NamedTuple):
    """One process of one task. A restart gets a new incarnation."""

    task: str
    incarnation: str


class Membership(NamedTuple):
    """One group's members, in rank order. `history` is the id of the membership from `init`."""

    history: str
    epoch: int
    id: str
    members: tuple[MemberId, ...]
    committed: bool = False
    # Each member that the cluster does not list, with its address, in order of name.
    unlisted: tuple[tuple[str, str], ...] = ()


class SlotReport(NamedTuple):
    """A slot as the leader sees it. `history` is empty while `init` waits."""

    history: str
    # The id of the membership that the slot is in, or is reserved for.
    membership: str
    requesting: bool
    min_size: int
    # It has waited too long for the members that have not called `regroup`, and would evict them.
    timed_out: bool = False


class MemberReport(NamedTuple):
    """All that a leader needs to know of a task. Each replaces the one before."""

    incarnation: str
    slots: tuple[SlotReport, ...]
    # For each history, the id of the latest membership that the task has stored as a voter.
    accepted: Mapping[str, str]
    unreachable: frozenset[str]
    # Only in a stream's first report, since the leader itself sends any later ones.
    memberships: tuple[Membership, ...] = ()
    moves: Moves = types.MappingProxyType({})

    def slot_in(self, history: str) -> SlotReport | None:
        """Return the task's slot in a history, or with "" the one that waits in `init`."""
        return next((slot for slot in self.slots if slot.history == history), None)


class NoReport(enum.Enum):
    """Why a leader has no report from a task."""

    # It is too soon to tell, or the task is connected and busy.
    PENDING = enum.auto()
    # Its port refuses connections. Rarely, that is a firewall's doing.
    DEAD = enum.auto()
    # It is frozen, cut off or dead, and may yet come back with its state.
    UNREACHABLE = enum.auto()


class LeaderAction(enum.IntEnum):
    """What the leader does with a membership."""

    PROPOSE = 0
    COMMIT = 1
    ABORT = 2
    # A task is waiting to join this group, or no longer is.
    JOIN_REQUESTED = 3
    JOIN_WITHDRAWN = 4


class LeaderMessage(NamedTuple):
    """What a leader sends to a task, other than `Moves`."""

    action: LeaderAction
    membership: Membership
    # What a proposal would succeed. Voters keep these too, in case it is aborted.
    earlier: tuple[Membership, ...] = ()
