"""A task's side of membership, as a pure state machine: notices in, reports out."""

import dataclasses
from collections.abc import Callable

from ringleader.cluster.membership.records import Claim, Kind, Member, Notice, Report, Roster

# A voter may outlive many jobs. To forget a lineage is as safe as to restart.
_REMEMBERED_LINEAGES = 16


@dataclasses.dataclass(eq=False)
class Seat:
    """A place in one lineage, from `init` until the group is closed. Only `Standing` changes it."""

    lineage: str = ""
    applying: bool = False
    # 0 in `init`, which leaves the size to the members that let it in.
    min_size: int = 0
    offer: Roster | None = None
    roster: Roster | None = None
    # Whether a task is waiting for the group's next `regroup`.
    knocked: bool = False

    @property
    def claim(self) -> Claim:
        """The seat as the leader sees it."""
        if bound := self.offer or self.roster:
            return Claim(bound.lineage, bound.id, False, self.min_size)
        return Claim(self.lineage, "", self.applying, self.min_size)


class Standing:
    """One task's seats, and the rosters that it holds as a voter.

    `on_leave` gets each roster that a seat gives up. Its other members may be waiting for us.
    """

    def __init__(self, me: Member, on_leave: Callable[[Roster], None]) -> None:
        self.seats: list[Seat] = []
        # For each lineage, the latest notice's roster, after any that it would succeed.
        self.rosters: dict[str, tuple[Roster, ...]] = {}
        # Tasks that this one has tried and failed to reach, and so cannot share a group with.
        self.unreachable: set[str] = set()
        self._me = me
        self._on_leave = on_leave

    @property
    def insiders(self) -> set[Member]:
        """The members of the rosters that this task holds and is not in."""
        outside = (r for held in self.rosters.values() for r in held if self._me not in r.members)
        return {member for roster in outside for member in roster.members}

    def report(self, *, first: bool = False) -> Report:
        """Return what the leader should now be told."""
        return Report(
            self._me.incarnation,
            tuple(seat.claim for seat in self.seats),
            {lineage: held[-1].id for lineage, held in self.rosters.items()},
            frozenset(self.unreachable),
            sum(self.rosters.values(), ()) if first else (),
        )

    def apply(self, seat: Seat, min_size: int) -> None:
        """Leave the seat's group, if it has one, and ask for the next."""
        self.rest(seat)
        if seat not in self.seats:
            self.seats.append(seat)
        seat.applying, seat.min_size = True, min_size
        if not min_size:
            seat.lineage = ""

    def rest(self, seat: Seat) -> None:
        """Be in no group and ask for none. The others still wait for the seat."""
        if bound := seat.offer or seat.roster:
            self._on_leave(bound)
        seat.offer = seat.roster = None
        seat.applying = seat.knocked = False

    def leave(self, seat: Seat) -> None:
        """Give a seat up for good."""
        self.rest(seat)
        if seat in self.seats:
            self.seats.remove(seat)

    def hang_up(self) -> None:
        """Note that the leader's stream has ended, or been replaced."""
        for seat in self.seats:
            self._lapse(seat)
            seat.knocked = False

    def hear(self, notice: Notice) -> None:
        """Take a notice from the newest stream."""
        kind, roster, earlier = notice
        if kind in (Kind.OFFER, Kind.COMMIT):
            self._hold(roster, earlier)
        if kind is Kind.OFFER:
            self._consider(roster)
        for seat in self.seats:
            if seat.claim.roster != roster.id:
                continue
            if kind is Kind.COMMIT and seat.offer:
                seat.lineage, seat.roster, seat.offer = roster.lineage, roster, None
                seat.applying = False
            elif kind is Kind.VOID:
                self._lapse(seat)
            elif kind in (Kind.KNOCK, Kind.QUIET):
                seat.knocked = kind is Kind.KNOCK

    def _hold(self, roster: Roster, earlier: tuple[Roster, ...]) -> None:
        self.rosters.pop(roster.lineage, None)
        self.rosters[roster.lineage] = (*earlier, roster)
        in_use = {lineage for seat in self.seats for lineage in (seat.lineage, seat.claim.lineage)}
        others = [lineage for lineage in self.rosters if lineage not in in_use]
        for lineage in others[:-_REMEMBERED_LINEAGES]:
            del self.rosters[lineage]

    def _consider(self, roster: Roster) -> None:
        """The seat may have changed its mind since the report that the leader went by."""
        seats = {seat.claim.lineage: seat for seat in reversed(self.seats)}
        seat = seats.get(roster.lineage) or seats.get("")
        willing = seat and seat.claim.applying and seat.min_size <= len(roster.members)
        if seat and willing and self._me in roster.members:
            seat.offer = roster

    def _lapse(self, seat: Seat) -> None:
        if seat.offer:
            self._on_leave(seat.offer)
            seat.offer = None
