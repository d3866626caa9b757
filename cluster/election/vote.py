"""Raft's election, with pre-vote and a leader lease, as a pure state machine.

There is no log and no disk. The caller passes in the time, and carries the messages:

    requests = election.tick(now)                      # at `wake_at`, or more often
    reply = election.on_request(request, now)          # on the voter
    requests = election.on_reply(request, reply, now)  # back on the sender

Messages may be lost, delayed or reordered. Clocks need not agree, only run at similar rates.

Raft allows one leader in a term. This allows one at any moment, and so rests on time:

1. To grant a vote or a heartbeat is to promise to support nobody else, oneself included, for
   `Timing.promise` from when it arrived.
2. A task leads only while a majority's grants are younger than `Timing.lease`, counted from when
   it asked. A lease is shorter than a promise, so it ends before any voter is free.
3. A task that has just started may have forgotten a promise. It has *recovered* once that would
   have run out. Until then it counts towards no majority, and can win none. A unanimous vote
   needs no such wait, since it includes every possible rival's.

A leader that is stopping resigns, which frees its voters. A promise names the incarnation that it
was made to, so a late resignation cannot free the voters of a restarted task.
"""

import dataclasses
import enum
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

# Past this many voters everything slows in proportion, so a leader's load stays the same.
_VOTERS_AT_FULL_SPEED = 16


@dataclasses.dataclass(frozen=True)
class Timing:
    """The election's durations, in seconds, as multiples of `unit`."""

    unit: float = 0.2

    @classmethod
    def among(cls, voters: int) -> "Timing":
        """Return the durations for a cluster of this many tasks."""
        return cls(cls.unit * max(1, voters / _VOTERS_AT_FULL_SPEED))

    @property
    def heartbeat(self) -> float:
        """How long a leader leaves between heartbeats. They are most of an idle task's CPU."""
        return 1.5 * self.unit

    @property
    def lease(self) -> float:
        """How long a leader may rely on one grant."""
        return 4 * self.unit

    @property
    def promise(self) -> float:
        """How long a voter is bound by one grant. The excess over a lease allows for drift."""
        return 5 * self.unit

    def stagger(self, place: int, voters: int) -> float:
        """How long a free follower waits to campaign. If all did at once, the vote would split."""
        share = place / voters
        # Drift would reorder many close delays, so the first few, which usually win, are wider.
        return 2.5 * self.unit * (math.sqrt(share) if voters > _VOTERS_AT_FULL_SPEED else share)


class VoteKind(enum.IntEnum):
    """What a request asks for."""

    PRE_VOTE = 0
    VOTE = 1
    HEARTBEAT = 2
    RESIGN = 3


class Role(enum.Enum):
    """A task's role, whose value is the kind of request that it sends."""

    FOLLOWER = -1
    PRE_CANDIDATE = VoteKind.PRE_VOTE
    CANDIDATE = VoteKind.VOTE
    LEADER = VoteKind.HEARTBEAT


class VoteRequest(NamedTuple):
    """A request to a voter. `sent_at` is on the sender's clock, and only the sender reads it."""

    kind: VoteKind
    sender: str
    voter: str
    term: int
    sent_at: float = 0.0
    incarnation: int = 0


class VoteReply(NamedTuple):
    """A voter's reply."""

    granted: bool
    term: int
    recovered: bool


class _Grant(NamedTuple):
    asked_at: float
    recovered: bool


class Election:
    """One task's part in the election."""

    def __init__(
        self,
        me: str,
        voters: Sequence[str],
        preferred: str,
        timing: Timing,
        now: float,
        rng: random.Random,
    ) -> None:
        self.term = 0
        self._me = me
        self._others = [voter for voter in voters if voter != me]
        self._timing = timing
        self._rng = rng
        self._recovered_at = now + timing.promise
        self._incarnation = rng.getrandbits(63)
        self._resigned = False
        self._stagger = timing.stagger(voters.index(me), len(voters))

        # As a voter.
        self._promised_to: str | None = None
        self._promised_incarnation = 0
        self._promised_until = now
        self._following = False

        # As a candidate or leader: since when, and who has agreed.
        self._role = Role.FOLLOWER
        self._role_since = now
        self._grants: dict[str, _Grant] = {}
        self._last_led = now

        # The preferred task gets a head start, long enough to win without being unanimous.
        self.wake_at = now if me == preferred else now + 1.5 * timing.promise + self._stagger

    def leader(self, now: float) -> str | None:
        """Return this task if it leads, or else the one that it has lately heard from."""
        if self._leads(now):
            return self._me
        return self._promised_to if self._following and now < self._promised_until else None

    def tick(self, now: float) -> list[VoteRequest]:
        """Let time pass."""
        if now < self.wake_at:
            return []
        if self._resigned:
            self._become_follower(now + self._timing.promise)
            return []
        if self._role is Role.PRE_CANDIDATE:
            # Ask again, but keep listening for earlier replies: a link may just be slow.
            self.wake_at = now + self._timing.unit / 2 + self._jitter()
            return self._requests(VoteKind.PRE_VOTE, now)
        if self._role is not Role.LEADER:
            return self._become(Role.PRE_CANDIDATE, now)
        if self._leads(now):
            self._last_led = now
        elif now > self._last_led + self._timing.lease:
            # Our heartbeats may be arriving unanswered, and binding voters to us.
            self._become_follower(now + self._timing.promise)
            return []
        self.wake_at = now + self._timing.heartbeat
        return self._requests(VoteKind.HEARTBEAT, now)

    def resign(self, now: float) -> list[VoteRequest]:
        """Never lead again. This task still votes."""
        has_voters = self._role in (Role.CANDIDATE, Role.LEADER)
        self._resigned = True
        self._become_follower(now)
        return self._requests(VoteKind.RESIGN, now) if has_voters else []

    def on_request(self, request: VoteRequest, now: float) -> VoteReply:
        """Decide on another task's request."""
        if request.kind is VoteKind.RESIGN:
            if now < self._promised_until and self._is_promised(request):
                self._promised_until = now
                self._become_follower(now)
            return VoteReply(False, self.term, now >= self._recovered_at)
        granted = self._may_grant(request, now)
        if granted and request.kind is not VoteKind.PRE_VOTE:
            self.term = request.term
            self._promised_to, self._promised_incarnation = request.sender, request.incarnation
            self._promised_until = now + self._timing.promise
            self._following = request.kind is VoteKind.HEARTBEAT
            self._become_follower(self._promised_until)
        return VoteReply(granted, self.term, now >= self._recovered_at)

    def on_reply(self, request: VoteRequest, reply: VoteReply, now: float) -> list[VoteRequest]:
        """Take in the reply to one of this task's requests."""
        if request.kind is not self._role.value or request.sent_at < self._role_since:
            return []
        if request.kind is VoteKind.PRE_VOTE:
            self.term = max(self.term, reply.term)
        if reply.granted:
            grant = _Grant(request.sent_at, reply.recovered)
            self._grants[request.voter] = max(grant, self._grants.get(request.voter, grant))
        return self._advance(now)

    def _may_grant(self, request: VoteRequest, now: float) -> bool:
        if self._leads(now) or (now < self._promised_until and not self._is_promised(request)):
            return False
        if request.kind is not VoteKind.VOTE or request.term > self.term:
            return True
        # Two candidates in one term would split the vote, so the later name gives way.
        is_rival = self._role is Role.CANDIDATE and request.term == self.term
        return is_rival and request.sender < self._me

    def _is_promised(self, request: VoteRequest) -> bool:
        promised = self._promised_to, self._promised_incarnation
        return (request.sender, request.incarnation) == promised

    def _become(self, role: Role, now: float) -> list[VoteRequest]:
        if role is not Role.LEADER:
            # A new leader keeps its votes: they are its first lease.
            self._grants = {}
        if role is Role.CANDIDATE:
            self.term += 1
        self._role, self._role_since, self._last_led = role, now, now
        # A candidate that starts over loses the votes on their way, so it waits longer.
        wait = 2 * self._timing.unit + self._jitter()
        self.wake_at = now + (wait if role is Role.CANDIDATE else self._timing.unit)
        return self._requests(VoteKind(role.value), now) + self._advance(now)

    def _advance(self, now: float) -> list[VoteRequest]:
        if self._role in (Role.PRE_CANDIDATE, Role.CANDIDATE) and self._has_quorum(now):
            promoted = Role.LEADER if self._role is Role.CANDIDATE else Role.CANDIDATE
            return self._become(promoted, now)
        return []

    def _become_follower(self, until: float) -> None:
        self._role, self._grants = Role.FOLLOWER, {}
        self.wake_at = until + self._stagger + self._jitter() / 20

    def _leads(self, now: float) -> bool:
        return self._role is Role.LEADER and self._has_quorum(now)

    def _has_quorum(self, now: float) -> bool:
        fresh = [g for g in self._grants.values() if now < g.asked_at + self._timing.lease]
        if len(fresh) == len(self._others):
            return True
        recovered = 1 + sum(grant.recovered for grant in fresh)
        return now >= self._recovered_at and 2 * recovered > 1 + len(self._others)

    def _requests(self, kind: VoteKind, now: float) -> list[VoteRequest]:
        me, term = self._me, self.term
        return [VoteRequest(kind, me, to, term, now, self._incarnation) for to in self._others]

    def _jitter(self) -> float:
        return self._rng.uniform(0, 1.5 * self._timing.unit)
