"""The election of a large cluster, in two levels, as a pure state machine like `Election`.

A frozen leader is replaced only when its lease runs out, and no leader could renew a short lease
with a thousand voters. So the tasks are dealt into *committees*:

1. All tasks vote for a committee, on a lease whose length grows with their number. Their promise
   is to the committee, whichever of its members asks.
2. That committee's members vote for its *chair*, on a short lease.

A task leads while it holds both leases. At most one committee holds the first and at most one of
its members the second, so there is one leader at most. A new chair has only to ask once for what
its committee is already promised.

Any minority may still die. Some committee then has a majority of its own left, or else half of all
tasks would be dead, and it is elected once the long promises have run out.
"""

import math
import random
from collections.abc import Sequence

from ringleader.cluster.election.vote import (
    VOTERS_AT_FULL_SPEED,
    Election,
    Role,
    Timing,
    VoteKind,
    VoteReply,
    VoteRequest,
)

# A committee's lease must leave it the time to replace its chair.
_MIN_SLOWDOWN = 3


def create_election(
    me: str,
    voters: Sequence[str],
    preferred: str,
    liveness_timeout: float,
    now: float,
    rng: random.Random,
) -> "Election | CommitteeElection":
    """Return a task's part in the kind of election that suits the number of voters."""
    fast = Timing.among(VOTERS_AT_FULL_SPEED, liveness_timeout)
    if len(voters) <= VOTERS_AT_FULL_SPEED:
        return Election(me, voters, preferred, fast, now, rng)
    count = math.ceil(len(voters) / VOTERS_AT_FULL_SPEED)
    # Dealt like cards, since neighbours in the list often share a host.
    committees = [voters[first::count] for first in range(count)]
    slow = Timing.among(max(len(voters), _MIN_SLOWDOWN * VOTERS_AT_FULL_SPEED), liveness_timeout)
    own = next(committee for committee in committees if me in committee)
    return CommitteeElection(
        _GeneralElection(committees, me, voters, preferred, slow, now, rng),
        Election(me, own, preferred, fast, now, rng),
    )


class _GeneralElection(Election):
    """The vote of all tasks, in which a chair stands for its committee."""

    def __init__(
        self,
        committees: Sequence[Sequence[str]],
        me: str,
        voters: Sequence[str],
        preferred: str,
        timing: Timing,
        now: float,
        rng: random.Random,
    ) -> None:
        super().__init__(me, voters, preferred, timing, now, rng)
        self._committees = {task: i for i, tasks in enumerate(committees) for task in tasks}

    @property
    def needs_chair(self) -> bool:
        """Whether this task's committee is elected, or is due to stand."""
        is_standing = self.role is not Role.FOLLOWER or self.wake_at == math.inf
        return is_standing or self._is_promised_to(self.me)

    def is_colleague(self, task: str) -> bool:
        """Whether a task is on this one's committee."""
        return self._committees[task] == self._committees[self.me]

    def take_over(self, now: float) -> list[VoteRequest]:
        """As the chair, claim what the committee has been promised, if anything."""
        is_promised = now < self._promised_until and self._is_promised_to(self.me)
        if self.role is not Role.FOLLOWER or not is_promised:
            return []
        self.term += 1
        return self._become(Role.LEADER, now)

    def hand_over(self, now: float) -> None:
        """Leave the committee's votes to its next chair, and add this task's own."""
        if self.role in (Role.CANDIDATE, Role.LEADER):
            self._promised_to, self._promised_until = self.me, now + self._timing.promise
            self._following = False
        if self.role is not Role.FOLLOWER:
            self._become_follower(max(now, self._promised_until), now)

    def _withdraw(self, now: float) -> None:
        """Free nobody, since another member of the committee may be counting on them."""

    def _may_grant(self, request: VoteRequest, now: float) -> bool:
        # A chair that was frozen may not know yet that it has been replaced.
        is_replaced = request.term < self.term and self.leader(now) not in (None, request.sender)
        if is_replaced and request.kind is VoteKind.HEARTBEAT:
            return False
        return super()._may_grant(request, now)

    def _is_promised(self, request: VoteRequest) -> bool:
        return self._is_promised_to(request.sender)

    def _is_promised_to(self, task: str) -> bool:
        return self._committees[task] == self._committees.get(self._promised_to)


class CommitteeElection:
    """One task's part in both levels. Only a committee that needs a chair sends anything."""

    def __init__(self, general: _GeneralElection, committee: Election) -> None:
        self._general, self._committee = general, committee

    @property
    def term(self) -> int:
        """The number of the latest leader that this task knows of."""
        return self._general.term

    @property
    def wake_at(self) -> float:
        """When `tick` next has something to do."""
        return min(self._general.wake_at, self._committee.wake_at)

    def leader(self, now: float) -> str | None:
        """See `Election.leader`."""
        leader = self._general.leader(now)
        if leader and self._general.is_colleague(leader) and leader != self._committee.leader(now):
            return None
        return leader

    def is_elected(self, now: float) -> bool:
        """See `Election.is_elected`."""
        return self._general.is_elected(now) and self._committee.is_elected(now)

    def tick(self, now: float) -> list[VoteRequest]:
        """See `Election.tick`."""
        inner = self._committee.tick(now, may_stand=self._general.needs_chair)
        self._align(now)
        outer = self._general.tick(now, may_stand=self._committee.role is Role.LEADER)
        return self._join(inner, outer, now)

    def resign(self, now: float) -> list[VoteRequest]:
        """See `Election.resign`. The committee keeps its votes."""
        return self._join(self._committee.resign(now), [], now)

    def is_bound_by(self, request: VoteRequest, now: float) -> bool:
        """See `Election.is_bound_by`. A promise to a committee outlives the member that asked."""
        return request.in_committee and self._committee.is_bound_by(request, now)

    def on_refusal(self, request: VoteRequest, now: float) -> None:
        """See `Election.on_refusal`."""
        if request.in_committee:
            self._committee.on_refusal(request, now)

    def on_request(self, request: VoteRequest, now: float) -> VoteReply:
        """See `Election.on_request`."""
        level = self._committee if request.in_committee else self._general
        reply = level.on_request(request, now)
        self._align(now)
        return reply

    def on_reply(self, request: VoteRequest, reply: VoteReply, now: float) -> list[VoteRequest]:
        """See `Election.on_reply`."""
        if request.in_committee:
            return self._join(self._committee.on_reply(request, reply, now), [], now)
        return self._join([], self._general.on_reply(request, reply, now), now)

    def _join(
        self, inner: list[VoteRequest], outer: list[VoteRequest], now: float
    ) -> list[VoteRequest]:
        if self._committee.role is Role.LEADER:
            outer += self._general.take_over(now)
        self._align(now)
        return [request._replace(in_committee=True) for request in inner] + outer

    def _align(self, now: float) -> None:
        """Let each level know what has changed on the other."""
        if self._committee.role is Role.LEADER:
            self._general.resume(now)
        else:
            self._general.hand_over(now)
        if self._general.needs_chair:
            self._committee.resume(now)
