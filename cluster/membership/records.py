"""What a leader and its tasks tell each other."""

import enum
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias


class Member(NamedTuple):
    """One life of one task."""

    task: str
    incarnation: str


class Roster(NamedTuple):
    """One group's members, in rank order. `lineage` is the id of its first ancestor."""

    lineage: str
    epoch: int
    id: str
    members: tuple[Member, ...]
    committed: bool = False


class Claim(NamedTuple):
    """A seat as the leader sees it. `lineage` is empty while `init` waits."""

    lineage: str
    # The id of the roster that the seat is in, or has been offered.
    roster: str
    applying: bool
    min_size: int


class Report(NamedTuple):
    """All that a leader needs to know of a task. Each replaces the one before."""

    incarnation: str
    claims: tuple[Claim, ...]
    # For each lineage, the id of the latest roster that the task holds as a voter.
    held: Mapping[str, str]
    unreachable: frozenset[str]
    # All its rosters in full, in a stream's first report. Later ones came from the leader.
    rosters: tuple[Roster, ...] = ()

    def claim_in(self, lineage: str) -> Claim | None:
        """Return the task's seat in a lineage, or with "" the one that waits in `init`."""
        return next((claim for claim in self.claims if claim.lineage == lineage), None)


class Absence(enum.Enum):
    """Why a leader has no report from a task."""

    # It is too soon to tell, or the task is connected and busy.
    AWAITED = enum.auto()
    # Nothing listens on its port, so every life that it has had is over.
    GONE = enum.auto()
    # It is frozen, cut off or dead, and may yet come back as it was.
    SILENT = enum.auto()


Sighting: TypeAlias = Report | Absence


class Kind(enum.IntEnum):
    """What a notice says of its roster."""

    # Hold this, and keep a seat for it if you are a member.
    OFFER = 0
    # It stands: hold it, and take the seat that you kept.
    COMMIT = 1
    # The offer is withdrawn.
    VOID = 2
    # A task is waiting to be let in, or no longer is.
    KNOCK = 3
    QUIET = 4


class Notice(NamedTuple):
    """A leader's word to a task."""

    kind: Kind
    roster: Roster
    # With an offer, the rosters that it would succeed. If it comes to nothing, they still count.
    earlier: tuple[Roster, ...] = ()
