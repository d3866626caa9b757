"""A task's side of membership, as a pure state machine: messages in, reports out."""

import dataclasses
from collections.abc import Callable

from ringleader.cluster.config.moves import Move, Moves, merge
from ringleader.cluster.membership.messages import (
    IN_INIT,
    LeaderAction,
    LeaderMessage,
    MemberId,
    MemberReport,
    Membership,
    SlotReport,
)

# A voter may outlive many jobs. Forgetting a history is as safe as restarting.
_REMEMBERED_HISTORIES = 16


@dataclasses.dataclass(eq=False)
class Slot:
    """A task's place in one history. Only `MemberState` changes it."""

    history: str = ""
    requesting: bool = False
    min_size: int = IN_INIT
    # The proposal that the slot is reserved for, or else the group that it is in.
    membership: Membership | None = None
    has_join_requests: bool = False
    timed_out: bool = False

    @property
    def current(self) -> Membership | None:
        """The membership, once it is committed."""
        return self.membership if self.membership and self.membership.committed else None

    def report(self) -> SlotReport:
        """Return the slot as the leader sees it."""
        if self.membership:
            return SlotReport(self.membership.history, self.membership.id, False, self.min_size)
        return SlotReport(self.history, "", self.requesting, self.min_size, self.timed_out)


class MemberState:
    """One task's slots, and the memberships that it stores as a voter.

    `on_release` gets each membership that a slot gives up, since its other members may be waiting.
    """

    def __init__(self, me: MemberId, on_release: Callable[[Membership], None]) -> None:
        self.slots: list[Slot] = []
        # For each history, the latest membership, after any that it would succeed.
        self.histories: dict[str, tuple[Membership, ...]] = {}
        # Tasks that this one has failed to reach, and so cannot share a group with.
        self.unreachable: set[str] = set()
        self.moves: dict[str, Move] = {}
        self._me = me
        self._on_release = on_release

    def report(self, *, first: bool = False) -> MemberReport:
        """Return what the leader should now be told."""
        return MemberReport(
            self._me.incarnation,
            tuple(slot.report() for slot in self.slots),
            {history: stored[-1].id for history, stored in self.histories.items()},
            frozenset(self.unreachable),
            sum(self.histories.values(), ()) if first else (),
            dict(self.moves),
        )

    def members_of_other_groups(self) -> set[MemberId]:
        """Return the members of the stored memberships that this task is not in."""
        groups = (each.members for stored in self.histories.values() for each in stored)
        return {member for members in groups if self._me not in members for member in members}

    def unlisted(self) -> dict[str, str]:
        """Return the address of each unlisted member of the histories that this task is in."""
        stored = (self.histories.get(slot.history, ()) for slot in self.slots)
        return {task: address for each in sum(stored, ()) for task, address in each.unlisted}

    def request(self, slot: Slot, min_size: int) -> None:
        """Leave the slot's group, if it has one, and request the next."""
        self.withdraw(slot)
        if slot not in self.slots:
            self.slots.append(slot)
        slot.requesting, slot.min_size = True, min_size
        if min_size == IN_INIT:
            slot.history = ""

    def time_out(self, slot: Slot) -> None:
        """Ask that the members who are late be evicted, until the next stream, proposal or move.

        Each makes punctual members look late for a moment, so wait a little before asking again.
        """
        slot.timed_out = slot.report().requesting

    def withdraw(self, slot: Slot) -> None:
        """Be in no group and request none. The others still wait for the slot."""
        self._release(slot)
        slot.requesting = slot.has_join_requests = slot.timed_out = False

    def leave(self, slot: Slot) -> None:
        """Give a slot up for good."""
        self.withdraw(slot)
        if slot in self.slots:
            self.slots.remove(slot)

    def learn(self, moves: Moves) -> None:
        """Take moves from any source."""
        for slot in self.slots if merge(self.moves, moves) else ():
            slot.timed_out = False

    def on_disconnect(self) -> None:
        """Note that the leader's stream has ended, or that another has opened."""
        for slot in self.slots:
            slot.has_join_requests = slot.timed_out = False
            if not slot.current:
                self._release(slot)

    def on_message(self, message: LeaderMessage | Moves) -> None:
        """Take a message from the newest stream."""
        if not isinstance(message, LeaderMessage):
            self.learn(message)
            return
        action, membership, earlier = message
        if action in (LeaderAction.PROPOSE, LeaderAction.COMMIT):
            self._store(membership, earlier)
        if action is LeaderAction.PROPOSE:
            self._reserve(membership)
        for slot in self.slots:
            if slot.report().membership != membership.id:
                continue
            if action is LeaderAction.COMMIT:
                slot.history, slot.membership = membership.history, membership
                slot.requesting = False
            elif action is LeaderAction.ABORT and not slot.current:
                self._release(slot)
            elif action in (LeaderAction.JOIN_REQUESTED, LeaderAction.JOIN_WITHDRAWN):
                slot.has_join_requests = action is LeaderAction.JOIN_REQUESTED

    def _store(self, membership: Membership, earlier: tuple[Membership, ...]) -> None:
        self.histories.pop(membership.history, None)  # The dict's order is by last use.
        self.histories[membership.history] = (*earlier, membership)
        in_use = {name for slot in self.slots for name in (slot.history, slot.report().history)}
        unused = [history for history in self.histories if history not in in_use]
        for history in unused[:-_REMEMBERED_HISTORIES]:
            del self.histories[history]

    def _reserve(self, proposal: Membership) -> None:
        slots = {slot.report().history: slot for slot in reversed(self.slots)}
        if not (slot := slots.get(proposal.history) or slots.get("")):
            return
        slot.timed_out = False
        # The request may have changed since the report that the leader went by.
        willing = slot.report().requesting and slot.min_size <= len(proposal.members)
        if willing and self._me in proposal.members:
            slot.membership = proposal

    def _release(self, slot: Slot) -> None:
        if slot.membership:
            self._on_release(slot.membership)
            slot.membership = None
