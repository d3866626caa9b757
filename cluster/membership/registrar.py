"""A leader's side of membership, as a pure state machine: reports in, notices out.

    registrar.hear(task, report)     # for each report
    registrar.lose(task, absence)    # when a stream ends, or will not open
    notices = registrar.decide(...)  # after any of those, while still leading

A registrar serves one unbroken reign. In another, a task that it saw dead may have come back.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from ringleader.cluster.membership.records import (
    Absence,
    Kind,
    Member,
    Notice,
    Report,
    Roster,
    Sighting,
)
from ringleader.cluster.membership.succession import Succession

Team = tuple[str, ...]
Mail = Iterator[tuple[str, Notice]]


@dataclasses.dataclass
class _Proposal:
    roster: Roster
    # Those that were sent the offer on the stream that they still have.
    asked: dict[str, None]
    accepted: set[str] = dataclasses.field(default_factory=set)


class Registrar:
    """`teams` are the sets of tasks that form groups together, each in rank order."""

    def __init__(
        self, teams: Sequence[Team], voters: Sequence[str], new_id: Callable[[], str]
    ) -> None:
        everyone = [*(task for team in teams for task in team), *voters]
        self.sightings: dict[str, Sighting] = dict.fromkeys(everyone, Absence.AWAITED)
        # Why each applicant must wait.
        self.holdups: dict[str, str] = {}
        self._teams = teams
        self._voters = voters
        self._new_id = new_id
        self._rosters: dict[str, dict[str, Roster]] = {}
        self._proposals: dict[Team, _Proposal] = {}
        # For each stream and lineage: the roster known to be committed, and the one knocked at.
        self._told: dict[str, dict[str, str]] = {task: {} for task in everyone}
        self._knocked: dict[str, dict[str, str]] = {task: {} for task in everyone}

    def hear(self, task: str, report: Report) -> None:
        """Take a report."""
        self.sightings[task] = report
        for roster in report.rosters:
            self._learn(roster)
            if roster.committed:
                self._told[task][roster.lineage] = roster.id
        for proposal in self._proposals.values():
            roster = proposal.roster
            if task in proposal.asked and report.held.get(roster.lineage) == roster.id:
                proposal.accepted.add(task)

    def lose(self, task: str, absence: Absence) -> None:
        """Note that there is no stream to a task."""
        self.sightings[task] = absence
        self._told[task], self._knocked[task] = {}, {}
        for proposal in self._proposals.values():
            proposal.asked.pop(task, None)

    def decide(self, retired: Collection[str] = ()) -> list[tuple[str, Notice]]:
        """Return the notices to send, each with its task. `retired` tasks will never come."""
        self.holdups = {}
        self._forget_unheld()
        return [letter for team in self._teams for letter in self._serve(team, retired)]

    def _serve(self, team: Team, retired: Collection[str]) -> Mail:
        if team in self._proposals:
            yield from self._follow_up(team)
            if team in self._proposals:
                return
        eligible = [task for task in team if task not in retired]
        claimed = {claim.lineage for _, report in self._reports(team) for claim in report.claims}
        # A task in `init` would rather join a running job than found another, so "" goes last.
        for lineage in sorted(claimed & {"", *self._rosters}, reverse=True):
            rosters = list(self._rosters.get(lineage, {}).values())
            succession = Succession(lineage, rosters, eligible, self._voters, self.sightings)
            if present := succession.present:
                if succession.is_settled:
                    yield from self._announce(present, self.sightings)
                yield from self._knock(present, succession.is_knocking(present))
            if not succession.regrouping:
                continue
            outcome = succession.successors() if lineage else succession.founders()
            if not isinstance(outcome, str):
                yield from self._propose(team, succession, outcome)
                return
            for task in succession.applicants:
                self.holdups.setdefault(task, self._reword(outcome, lineage, claimed))

    def _reword(self, holdup: str, lineage: str, claimed: set[str]) -> str:
        running = not lineage and len(claimed) > 1
        return f"{holdup}; a group is running, and has not called regroup" if running else holdup

    def _propose(self, team: Team, succession: Succession, members: tuple[Member, ...]) -> Mail:
        name = self._new_id()
        epoch = 1 + max((roster.epoch for roster in succession.rosters), default=-1)
        roster = Roster(succession.lineage or name, epoch, name, members)
        asked = dict.fromkeys(task for task, _ in self._reports(self.sightings))
        self._proposals[team] = _Proposal(roster, asked)
        self._learn(roster)
        for task in asked:
            self._told[task].pop(roster.lineage, None)
            yield task, Notice(Kind.OFFER, roster, tuple(succession.rosters))

    def _follow_up(self, team: Team) -> Mail:
        proposal = self._proposals[team]
        roster, asked, accepted = proposal.roster, proposal.asked, proposal.accepted
        tasks = [member.task for member in roster.members]
        declined = any(
            task not in asked or (task in accepted and not self._is_bound(task, roster))
            for task in tasks
        )
        if declined or not self._is_majority(accepted | asked.keys()):
            del self._proposals[team]
            yield from ((task, Notice(Kind.VOID, roster)) for task in tasks if task in asked)
        elif accepted.issuperset(tasks) and self._is_majority(accepted):
            del self._proposals[team]
            self._learn(committed := roster._replace(committed=True))
            yield from self._announce(committed, asked)
        else:
            waiting = f"{next(task for task in asked if task not in accepted)} has not agreed yet"
            self.holdups |= dict.fromkeys(tasks, waiting)

    def _announce(self, roster: Roster, tasks: Iterable[str]) -> Mail:
        for task, _ in self._reports(tasks):
            if self._told[task].get(roster.lineage) != roster.id:
                self._told[task][roster.lineage] = roster.id
                yield task, Notice(Kind.COMMIT, roster)

    def _knock(self, roster: Roster, knocking: bool) -> Mail:
        for task, _ in self._reports(member.task for member in roster.members):
            if knocking != (self._knocked[task].get(roster.lineage) == roster.id):
                self._knocked[task][roster.lineage] = roster.id if knocking else ""
                yield task, Notice(Kind.KNOCK if knocking else Kind.QUIET, roster)

    def _learn(self, roster: Roster) -> None:
        known = self._rosters.setdefault(roster.lineage, {})
        if roster.committed or roster.id not in known:
            known[roster.id] = roster
        # To commit a roster, its leader showed that all before it were over.
        floor = max((each.epoch for each in known.values() if each.committed), default=0)
        self._rosters[roster.lineage] = {
            name: each for name, each in known.items() if each.epoch >= floor
        }

    def _forget_unheld(self) -> None:
        held = {lineage for _, report in self._reports(self.sightings) for lineage in report.held}
        held.update(proposal.roster.lineage for proposal in self._proposals.values())
        for lineage in self._rosters.keys() - held:
            del self._rosters[lineage]
            for memory in (*self._told.values(), *self._knocked.values()):
                memory.pop(lineage, None)

    def _is_bound(self, task: str, roster: Roster) -> bool:
        report = self.sightings[task]
        return isinstance(report, Report) and any(c.roster == roster.id for c in report.claims)

    def _is_majority(self, tasks: Collection[str]) -> bool:
        return 2 * sum(voter in tasks for voter in self._voters) > len(self._voters)

    def _reports(self, tasks: Iterable[str]) -> Iterator[tuple[str, Report]]:
        for task in tasks:
            if isinstance(sighting := self.sightings[task], Report):
                yield task, sighting
