"""The leader's side of membership, as a pure state machine: reports in, messages out.

Make a new one for each term: between two, a task that was seen dead may have come back.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from ringleader.cluster.config.moves import Move, Moves, merge
from ringleader.cluster.membership.change import Blocked, MembershipChange
from ringleader.cluster.membership.messages import (
    LeaderAction,
    LeaderMessage,
    MemberId,
    MemberReport,
    Membership,
    NoReport,
)
from ringleader.core.text import listing

# The tasks that form groups together, in rank order.
World = tuple[str, ...]
_Sends = Iterator[tuple[str, LeaderMessage]]


@dataclasses.dataclass
class _Proposal:
    membership: Membership
    # The tasks that were sent it on a stream that is still open, as an ordered set.
    asked: dict[str, None]
    accepted: set[str] = dataclasses.field(default_factory=set)


class LeaderState:
    """Call `decide` after `on_report` and `on_disconnect`, and send what it returns.

    Keep a stream open to each task in `reports`, which unlisted tasks enter and leave. They join
    the first of `worlds`. When a task's entry in `moves` changes, dial it again at once.
    """

    def __init__(
        self, worlds: Sequence[World], voters: Sequence[str], new_id: Callable[[], str]
    ) -> None:
        tasks = [*(task for world in worlds for task in world), *voters]
        self.reports: dict[str, MemberReport | NoReport] = dict.fromkeys(tasks, NoReport.PENDING)
        # Why each task that requests a group must wait.
        self.blocked: dict[str, Blocked] = {}
        # The address of each unlisted task that is a member, or that has announced itself.
        self.unlisted: dict[str, str] = {}
        self.moves: dict[str, Move] = {}
        # The tasks whose reports lack some of those, and whether each has been sent them.
        self._behind: dict[str, bool] = {}
        self._worlds = worlds
        self._voters = voters
        self._new_id = new_id
        self._histories: dict[str, dict[str, Membership]] = {}
        self._proposals: dict[World, _Proposal] = {}
        # By task and history, the id of the membership that the task knows to be committed, and
        # of the one that it knows to have join requests.
        self._commits: dict[str, dict[str, str]] = {task: {} for task in tasks}
        self._joins: dict[str, dict[str, str]] = {task: {} for task in tasks}

    def on_announce(self, task: str, address: str) -> None:
        """Note where an unlisted task is."""
        if task not in self.reports:
            self.unlisted[task], self.reports[task] = address, NoReport.PENDING
            self._commits[task], self._joins[task] = {}, {}

    def on_report(self, task: str, report: MemberReport) -> None:
        """Take a report."""
        self.reports[task] = report
        for membership in report.memberships:
            # We may hear of an unlisted task at any time, and so too late to heed what it knows.
            if task not in self.unlisted:
                self._learn(membership)
            if membership.committed:
                self._commits[task][membership.history] = membership.id
        for proposal in self._proposals.values():
            proposed = proposal.membership
            if task in proposal.asked and report.accepted.get(proposed.history) == proposed.id:
                proposal.accepted.add(task)
        if moved := merge(self.moves, report.moves):
            self._behind = {other: False for other, _ in self._connected(self.reports)}
        if report.moves == self.moves:
            self._behind.pop(task, None)
        else:
            self._behind.setdefault(task, False)
        for other in moved:
            self.on_disconnect(other, NoReport.PENDING)

    def on_disconnect(self, task: str, why: NoReport) -> None:
        """Note that the stream to a task has ended, or will not open."""
        self.reports[task] = why
        self._behind.pop(task, None)
        self._commits[task], self._joins[task] = {}, {}
        for proposal in self._proposals.values():
            proposal.asked.pop(task, None)

    def decide(self, retired: Collection[str] = ()) -> list[tuple[str, LeaderMessage | Moves]]:
        """Return the messages to send, each with its task. `retired` tasks will never come."""
        self.blocked = {}
        self._forget_unused()
        # A history comes back into use if one of its members wakes.
        in_use = self._histories_of(self.reports)
        for task, address in self._unlisted_in(in_use).items():
            self.on_announce(task, address)
        sends: list[tuple[str, LeaderMessage | Moves]] = [
            (task, dict(self.moves)) for task, is_sent in self._behind.items() if not is_sent
        ]
        self._behind = dict.fromkeys(self._behind, True)
        sends += [send for world in self._worlds for send in self._advance(world, retired)]
        # Asked again, since a commit may just have left one out, and no report need follow it.
        self._forget_departed(self._unlisted_in(in_use))
        return sends

    def _advance(self, world: World, retired: Collection[str]) -> _Sends:
        if world in self._proposals:
            yield from self._commit_or_abort(world)
            if world in self._proposals:
                return
        unlisted = self.unlisted if world == self._worlds[0] else {}
        eligible = [task for task in world if task not in retired] + sorted(unlisted)
        in_use = self._histories_of([*world, *unlisted])
        reports = self._current_reports()
        # A task in `init` should join a running job rather than start another, so "" goes last.
        for history in sorted(in_use & {"", *self._histories}, reverse=True):
            known = list(self._histories.get(history, {}).values())
            change = MembershipChange(
                history, known, eligible, self._voters, reports, self.unlisted
            )
            if current := change.current:
                if change.is_current_latest:
                    yield from self._send_commit(current, self.reports)
                yield from self._send_join_requests(current, change.has_join_requests(current))
            if not change.min_sizes:
                continue
            if history:
                outcome = change.next_members()
            elif unlisted and (survivors := self._sole_survivors(world)):
                outcome = Blocked(f"{listing(survivors)} may go on with the last job", survivors)
            else:
                outcome = change.first_members()
            if not isinstance(outcome, Blocked):
                yield from self._propose(world, change, outcome)
                return
            if not history and len(in_use) > 1:
                hint = "a group is running, and has not called regroup"
                outcome = Blocked(f"{outcome.reason}; {hint}", outcome.tasks)
            self.blocked = dict.fromkeys(change.requesters, outcome) | self.blocked

    def _propose(
        self, world: World, change: MembershipChange, members: tuple[MemberId, ...]
    ) -> _Sends:
        name = self._new_id()
        epoch = 1 + max((each.epoch for each in change.memberships), default=-1)
        unlisted = tuple(
            (task, self.unlisted[task]) for task, _ in members if task in self.unlisted
        )
        proposed = Membership(change.history or name, epoch, name, members, unlisted=unlisted)
        asked = dict.fromkeys(task for task, _ in self._connected(self.reports))
        self._proposals[world] = _Proposal(proposed, asked)
        self._learn(proposed)
        for task in asked:
            self._commits[task].pop(proposed.history, None)
            yield task, LeaderMessage(LeaderAction.PROPOSE, proposed, tuple(change.memberships))

    def _commit_or_abort(self, world: World) -> _Sends:
        proposal = self._proposals[world]
        proposed, asked, accepted = proposal.membership, proposal.asked, proposal.accepted
        tasks = [member.task for member in proposed.members]
        declined = any(
            task not in asked or (task in accepted and not self._has_reserved(task, proposed))
            for task in tasks
        )
        if declined or not self._is_majority(accepted | asked.keys()):
            del self._proposals[world]
            abort = LeaderMessage(LeaderAction.ABORT, proposed)
            yield from ((task, abort) for task in tasks if task in asked)
        elif accepted.issuperset(tasks) and self._is_majority(accepted):
            del self._proposals[world]
            self._learn(committed := proposed._replace(committed=True))
            yield from self._send_commit(committed, asked)
        else:
            late = next(task for task in asked if task not in accepted)
            self.blocked |= dict.fromkeys(tasks, Blocked(f"{late} has not agreed yet", [late]))

    def _send_commit(self, membership: Membership, tasks: Iterable[str]) -> _Sends:
        for task, _ in self._connected(tasks):
            if self._commits[task].get(membership.history) != membership.id:
                self._commits[task][membership.history] = membership.id
                yield task, LeaderMessage(LeaderAction.COMMIT, membership)

    def _send_join_requests(self, membership: Membership, requested: bool) -> _Sends:
        action = LeaderAction.JOIN_REQUESTED if requested else LeaderAction.JOIN_WITHDRAWN
        for task, _ in self._connected(member.task for member in membership.members):
            if requested != (self._joins[task].get(membership.history) == membership.id):
                self._joins[task][membership.history] = membership.id if requested else ""
                yield task, LeaderMessage(action, membership)

    def _current_reports(self) -> dict[str, MemberReport | NoReport]:
        """Count a task only once it knows of every move, so that it dials nobody's old process."""
        return self.reports | dict.fromkeys(self._behind, NoReport.PENDING)

    def _learn(self, membership: Membership) -> None:
        known = self._histories.setdefault(membership.history, {})
        if membership.committed or membership.id not in known:
            known[membership.id] = membership
        # A membership is committed only once all before it are over, so those can be dropped.
        floor = max((each.epoch for each in known.values() if each.committed), default=0)
        self._histories[membership.history] = {
            name: each for name, each in known.items() if each.epoch >= floor
        }
        for task, address in membership.unlisted if membership.epoch >= floor else ():
            self.on_announce(task, address)

    def _forget_unused(self) -> None:
        used = {name for _, report in self._connected(self.reports) for name in report.accepted}
        used.update(proposal.membership.history for proposal in self._proposals.values())
        for history in self._histories.keys() - used:
            del self._histories[history]
            for sent in (*self._commits.values(), *self._joins.values()):
                sent.pop(history, None)

    def _forget_departed(self, members: Collection[str]) -> None:
        """Forget each unlisted task that is gone and is no member. If it is back, it will say."""
        for task in self.unlisted.keys() - members:
            if self.reports[task] in (NoReport.DEAD, NoReport.UNREACHABLE):
                del self.unlisted[task], self.reports[task], self._commits[task], self._joins[task]

    def _sole_survivors(self, world: World) -> list[str]:
        """Return the unlisted members that may be in a history which no listed task is in."""
        return [
            task
            for history in sorted(self._histories.keys() - self._histories_of(world))
            for task in self._unlisted_in([history])
            if task in self.reports
            and (self.reports[task] is NoReport.PENDING or history in self._histories_of([task]))
        ]

    def _unlisted_in(self, histories: Iterable[str]) -> dict[str, str]:
        """Return the unlisted members of some histories, with their addresses."""
        known = (each for name in histories for each in self._histories.get(name, {}).values())
        return {task: address for each in known for task, address in each.unlisted}

    def _histories_of(self, tasks: Iterable[str]) -> set[str]:
        return {slot.history for _, report in self._connected(tasks) for slot in report.slots}

    def _has_reserved(self, task: str, proposed: Membership) -> bool:
        slots = (slot for _, report in self._connected([task]) for slot in report.slots)
        return any(slot.membership == proposed.id for slot in slots)

    def _is_majority(self, tasks: Collection[str]) -> bool:
        return 2 * sum(voter in tasks for voter in self._voters) > len(self._voters)

    def _connected(self, tasks: Iterable[str]) -> Iterator[tuple[str, MemberReport]]:
        for task in tasks:
            if isinstance(report := self.reports[task], MemberReport):
                yield task, report
