"""Who is in a history's next membership, or why there cannot be one yet. It changes no state."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ringleader.cluster.membership.messages import MemberId, MemberReport, Membership, NoReport
from ringleader.core.text import listing


class Blocked(NamedTuple):
    """Why a group cannot form yet, and the tasks that it waits for."""

    reason: str
    tasks: Sequence[str]


@dataclasses.dataclass(frozen=True)
class MembershipChange:
    """One history as the leader sees it. With no `history`, the tasks that wait in `init`."""

    history: str
    # The latest committed one, and every later proposal: another leader may have committed one.
    memberships: Collection[Membership]
    # The tasks that may be members, in rank order.
    world: Sequence[str]
    voters: Sequence[str]
    reports: Mapping[str, MemberReport | NoReport]
    # Those of `world` that the cluster does not list.
    unlisted: Collection[str] = ()

    @functools.cached_property
    def requesters(self) -> dict[str, MemberReport]:
        """The tasks that are in `regroup`, and the joiners, which are in `init`."""
        found = {}
        for task in self.world:
            if isinstance(report := self.reports[task], MemberReport):
                slot = report.slot_in(self.history) or report.slot_in("")
                if slot and slot.requesting:
                    found[task] = report
        return found

    @functools.cached_property
    def min_sizes(self) -> dict[str, int]:
        """The requesters that can start this change, each with the size that it needs.

        They are the tasks in `regroup`, or with no history those in `init`.
        """
        slots = {task: report.slot_in(self.history) for task, report in self.requesters.items()}
        return {task: slot.min_size for task, slot in slots.items() if slot}

    @property
    def current(self) -> Membership | None:
        """The latest membership that is known to be committed."""
        committed = (each for each in self.memberships if each.committed)
        return max(committed, key=lambda each: each.epoch, default=None)

    @property
    def is_current_latest(self) -> bool:
        """Whether there is certainly no membership after `current`."""
        latest = max(self.memberships, key=lambda each: (each.epoch, each.committed))
        return latest.committed and self.knows_history

    @functools.cached_property
    def knows_history(self) -> bool:
        """Whether no living listed task knows of a later committed membership than we do."""
        reports = [self.reports[voter] for voter in self.voters]
        remember = sum(isinstance(r, MemberReport) and self.history in r.accepted for r in reports)
        return 2 * remember >= len(self.voters) or not self._unheard()

    def first_members(self) -> tuple[MemberId, ...] | Blocked:
        """Return the members of a new history."""
        if missing := [task for task in self._listed if task not in self.requesters]:
            return Blocked(f"{listing(missing)} did not join", missing)
        return self._no_quorum() or self._members(self._listed)

    def next_members(self) -> tuple[MemberId, ...] | Blocked:
        """Return the members of the next epoch."""
        known = dict.fromkeys(member for each in self.memberships for member in each.members)
        late = [member.task for member in known if self._must_wait_for(member)]
        if late and not self._may_evict(late, known):
            return Blocked(f"{listing(late)} did not call regroup", late)
        if blocked := self._no_quorum():
            return blocked
        if not self.knows_history:
            reason = "most tasks have restarted, so the last group may be known only to"
            unheard = self._unheard()
            return Blocked(f"{reason} {listing(unheard)}, which cannot be reached", unheard)
        chosen = self._mutually_reachable({member.task for member in known})
        members = self._members(chosen)
        for old in self.memberships:
            if set(members).isdisjoint(old.members) and not self._is_abandoned(old):
                tasks = [member.task for member in old.members]
                reason = f"epoch {old.epoch} went on without it, and none of {listing(tasks)}"
                return Blocked(f"{reason} is regrouping", tasks)
        needed = max(self.min_sizes.values())
        if len(chosen) < needed or self.min_sizes.keys().isdisjoint(chosen):
            absent = [task for task in self.world if task not in chosen]
            rest = f", without {listing(absent)}" if absent else ""
            return Blocked(f"min_size is {needed}, and only {len(chosen)} can join{rest}", absent)
        # Or else the listed tasks could all restart, and begin a new job beside this group.
        if self._listed and set(chosen).isdisjoint(self._listed):
            return Blocked(f"a group needs one of {listing(self._listed)}", self._listed)
        return members

    def has_join_requests(self, membership: Membership) -> bool:
        """Whether a task outside `membership` would be let in if its members regrouped."""
        members = set(membership.members)
        tasks = {member.task for member in members}
        reports = (self.reports[task] for task in tasks)
        cut_off = {task for r in reports if isinstance(r, MemberReport) for task in r.unreachable}
        return any(
            task not in cut_off
            and tasks.isdisjoint(report.unreachable)
            and MemberId(task, report.incarnation) not in members
            for task, report in self.requesters.items()
        )

    @property
    def _listed(self) -> list[str]:
        return [task for task in self.world if task not in self.unlisted]

    def _members(self, tasks: Iterable[str]) -> tuple[MemberId, ...]:
        return tuple(MemberId(task, self.requesters[task].incarnation) for task in tasks)

    def _unheard(self) -> list[str]:
        uncertain = (NoReport.PENDING, NoReport.UNREACHABLE)
        return [t for t, r in self.reports.items() if r in uncertain and t not in self.unlisted]

    def _no_quorum(self) -> Blocked | None:
        absent = [voter for voter in self.voters if isinstance(self.reports[voter], NoReport)]
        if 2 * len(absent) < len(self.voters):
            return None
        return Blocked(f"a majority must agree, and {listing(absent)} cannot be reached", absent)

    def _may_have_slot(self, member: MemberId) -> bool:
        if isinstance(report := self.reports[member.task], NoReport):
            return report is not NoReport.DEAD
        return report.incarnation == member.incarnation and bool(report.slot_in(self.history))

    def _must_wait_for(self, member: MemberId) -> bool:
        """Whether a member is alive and reachable, and has not called `regroup`."""
        if member.task in self.requesters or not self._may_have_slot(member):
            return False
        if (report := self.reports[member.task]) is NoReport.PENDING:
            # A new leader need not sit out a timeout that every requester has sat out already.
            return not all(member.task in self.requesters[t].unreachable for t in self.min_sizes)
        return report is not NoReport.UNREACHABLE

    def _may_evict(self, late: Collection[str], members: Iterable[MemberId]) -> bool:
        """Whether a majority of each late member's living fellows have timed out."""
        # A member that is reserved for an aborted proposal is about to request again.
        proposals = {each.id for each in self.memberships if not each.committed}
        for report in (self.reports[task] for task in late):
            if isinstance(report, MemberReport) and proposals & {
                s.membership for s in report.slots
            }:
                return False
        reports = (self.requesters.get(task) for task in {member.task for member in members})
        waiting = [slot for each in reports if each and (slot := each.slot_in(self.history))]
        return 2 * sum(slot.timed_out for slot in waiting) > len(waiting) + len(late) - 1

    def _is_abandoned(self, membership: Membership) -> bool:
        """Whether a group may be followed by one that has none of its members.

        A committed group may have finished the job. An evicted task must not then go on from
        stale state, unless every task is here to start again. A proposal may have been committed
        too, so its listed members must answer for themselves: a refusal may be a firewall's.
        """
        if any(map(self._may_have_slot, membership.members)):
            return False
        if membership.committed:
            return self.requesters.keys() >= set(self._listed)
        listed = {member.task for member in membership.members}.intersection(self._listed)
        return all(isinstance(self.reports[task], MemberReport) for task in listed)

    def _mutually_reachable(self, members: Collection[str]) -> list[str]:
        """Drop requesters until all reach each other: new tasks first, then the worst cut off."""
        chosen = {task: rank for rank, task in enumerate(self.requesters)}
        while True:
            faults: collections.Counter[str] = collections.Counter()
            for task in chosen:
                for other in self.requesters[task].unreachable & chosen.keys():
                    # Of the two ends, the one that cannot be reached is likelier to be at fault.
                    faults.update({task: 2, other: 3})
            if not faults:
                return list(chosen)
            del chosen[max(faults, key=lambda t: (t not in members, faults[t], chosen[t]))]
