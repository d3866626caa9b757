"""Who is in a lineage's next group, or why nobody can be yet. Nothing here has any effect."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from ringleader.cluster.membership.records import Absence, Member, Report, Roster, Sighting
from ringleader.core.text import listing


@dataclasses.dataclass(frozen=True)
class Succession:
    """One lineage as the leader sees it. With no `lineage`, the tasks that wait in `init`."""

    lineage: str
    # The latest committed roster, and every later offer: another leader may have committed one.
    rosters: Collection[Roster]
    # The tasks that may be members, in rank order.
    team: Sequence[str]
    voters: Sequence[str]
    sightings: Mapping[str, Sighting]

    @functools.cached_property
    def applicants(self) -> dict[str, Report]:
        """The tasks that would join: those in `regroup`, and those with no seat here in `init`."""
        found = {}
        for task in self.team:
            if isinstance(report := self.sightings[task], Report):
                claim = report.claim_in(self.lineage) or report.claim_in("")
                if claim and claim.applying:
                    found[task] = report
        return found

    @functools.cached_property
    def regrouping(self) -> dict[str, int]:
        """The applicants that have a seat here, and the size that each needs."""
        claims = {task: report.claim_in(self.lineage) for task, report in self.applicants.items()}
        return {task: claim.min_size for task, claim in claims.items() if claim}

    @property
    def present(self) -> Roster | None:
        """The latest roster that is known to be committed."""
        committed = (roster for roster in self.rosters if roster.committed)
        return max(committed, key=lambda roster: roster.epoch, default=None)

    @property
    def is_settled(self) -> bool:
        """Whether there is certainly no roster after the present one."""
        latest = max(self.rosters, key=lambda roster: (roster.epoch, roster.committed))
        return latest.committed and self.is_well_informed

    @functools.cached_property
    def is_well_informed(self) -> bool:
        """Whether `rosters` holds every committed roster that any living task knows of."""
        reports = [self.sightings[voter] for voter in self.voters]
        remembering = sum(isinstance(r, Report) and self.lineage in r.held for r in reports)
        return 2 * remembering >= len(self.voters) or not self._unheard()

    def founders(self) -> tuple[Member, ...] | str:
        """Return the members of a new lineage, or why there cannot be one yet."""
        if missing := [task for task in self.team if task not in self.applicants]:
            return f"{listing(missing)} did not join"
        return self._quorum_problem() or self._members(self.team)

    def successors(self) -> tuple[Member, ...] | str:
        """Return the members of the next epoch, or why there cannot be one yet."""
        everyone = dict.fromkeys(member for roster in self.rosters for member in roster.members)
        if late := [m.task for m in everyone if self._is_expected(m)]:
            return f"{listing(late)} did not call regroup"
        if problem := self._quorum_problem():
            return problem
        if not self.is_well_informed:
            return (
                "most tasks have restarted, so the last group may be known only to "
                f"{listing(self._unheard())}, which cannot be reached"
            )
        chosen = self._compatible({member.task for member in everyone})
        members = self._members(chosen)
        for roster in self.rosters:
            if set(members).isdisjoint(roster.members) and not self._is_abandoned(roster):
                tasks = listing(member.task for member in roster.members)
                return f"epoch {roster.epoch} went on without it, and none of {tasks} is regrouping"
        needed = max(self.regrouping.values())
        if len(chosen) < needed or self.regrouping.keys().isdisjoint(chosen):
            absent = [task for task in self.team if task not in chosen]
            missing = f", without {listing(absent)}" if absent else ""
            return f"min_size is {needed}, and only {len(chosen)} can join{missing}"
        return members

    def is_knocking(self, roster: Roster) -> bool:
        """Whether a task outside `roster` would be let in if its members regrouped."""
        tasks = {member.task for member in roster.members}
        reports = (self.sightings[task] for task in tasks)
        shunned = {task for r in reports if isinstance(r, Report) for task in r.unreachable}
        return any(
            task not in shunned
            and tasks.isdisjoint(report.unreachable)
            and Member(task, report.incarnation) not in roster.members
            for task, report in self.applicants.items()
        )

    def _members(self, tasks: Iterable[str]) -> tuple[Member, ...]:
        return tuple(Member(task, self.applicants[task].incarnation) for task in tasks)

    def _unheard(self) -> list[str]:
        uncertain = (Absence.AWAITED, Absence.SILENT)
        return [task for task, sighting in self.sightings.items() if sighting in uncertain]

    def _quorum_problem(self) -> str:
        absent = [voter for voter in self.voters if not isinstance(self.sightings[voter], Report)]
        enough = 2 * len(absent) < len(self.voters)
        return "" if enough else f"a majority must agree, and {listing(absent)} cannot be reached"

    def _is_seated(self, member: Member) -> bool:
        """Whether a member may still have its seat."""
        sighting = self.sightings[member.task]
        if isinstance(sighting, Absence):
            return sighting is not Absence.GONE
        return sighting.incarnation == member.incarnation and bool(sighting.claim_in(self.lineage))

    def _is_expected(self, member: Member) -> bool:
        """Slow is not dead: a member that is merely late is waited for, however long it takes."""
        if member.task in self.applicants or not self._is_seated(member):
            return False
        sighting = self.sightings[member.task]
        if sighting is Absence.AWAITED:
            # A new leader need not wait out a silence that everyone else has waited out already.
            return not all(member.task in self.applicants[t].unreachable for t in self.regrouping)
        return sighting is not Absence.SILENT

    def _is_abandoned(self, roster: Roster) -> bool:
        """Whether a group may be followed by one that has none of its members.

        Once it has run, its members may have finished the job. An evicted task must not then go on
        from stale state, unless every task is here to start again.
        """
        if any(map(self._is_seated, roster.members)):
            return False
        return not roster.committed or len(self.applicants) == len(self.team)

    def _compatible(self, insiders: Collection[str]) -> list[str]:
        """Drop applicants until all reach each other: newcomers first, then the worst cut off."""
        chosen = {task: rank for rank, task in enumerate(self.applicants)}
        while True:
            trouble: collections.Counter[str] = collections.Counter()
            for task in chosen:
                for other in self.applicants[task].unreachable & chosen.keys():
                    # Of the two ends, the one that cannot be reached is likelier to be at fault.
                    trouble.update({task: 2, other: 3})
            if not trouble:
                return list(chosen)
            del chosen[max(trouble, key=lambda t: (t not in insiders, trouble[t], chosen[t]))]
