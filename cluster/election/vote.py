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
   have run out, and until then counts towards no majority. A unanimous vote needs no such wait,
   since it includes every possible rival's.

A leader that is stopping resigns, which frees its voters. So does a candidate that gives way. A
promise names the incarnation that it was made to, so a late resignation cannot free the voters of
a task that has restarted or stands again.

A leader whose port refuses connections is probably dead, but may be behind a firewall. Its voters
break their promises at once, and say in each reply how long those would still have lasted. The
winner is the *leader-elect* until then, and only afterwards the leader. It may already form groups,
since `cluster/membership/` is safe however many try.

Those rules say when a leader may be replaced. Whether it should be is a matter of *patience*, on
which no safety rests. A task does not count time in which it stood still itself, and waits longer
if timers or messages have lately been late. So a busy host keeps its leader.
"""

import dataclasses
import enum
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

# Past this many voters everything slows in proportion, so a leader's load stays the same.
VOTERS_AT_FULL_SPEED = 16
# Patience is this many times the worst delay of late, and halves in this many seconds.
_PATIENCE_FACTOR, _PATIENCE_HALF_LIFE = 4, 15.0
# A leader has this many times as much: replies that are late for it may be as late for any other.
_LEADER_PATIENCE = 10


@dataclasses.dataclass(frozen=True)
class Timing:
    """The election's durations, in seconds. Most are multiples of `unit`."""

    unit: float = 0.2
    max_patience: float = 4.0

    @classmethod
    def among(cls, voters: int, liveness_timeout: float = math.inf) -> "Timing":
        """Return the durations for a cluster of this many tasks."""
        # A freeze or a cut makes a task as patient as load does. But groups give a silent leader up
        # at the liveness timeout, and any more patience would only hold up their regroup.
        max_patience = min(cls.max_patience, max(0, liveness_timeout - cls().promise))
        return cls(cls.unit * max(1, voters / VOTERS_AT_FULL_SPEED), max_patience)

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
        return 4.5 * self.unit

    def stagger(self, place: int, voters: int) -> float:
        """How long a free follower waits to campaign. If all did at once, the vote would split."""
        share = place / voters
        # Drift would reorder many close delays, so the first few, which usually win, are wider.
        return 2.5 * self.unit * (math.sqrt(share) if voters > VOTERS_AT_FULL_SPEED else share)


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
    # Whether it is about a committee's chair, in a large cluster.
    in_committee: bool = False


class VoteReply(NamedTuple):
    """A voter's reply."""

    granted: bool
    term: int
    recovered: bool
    # The seconds for which another task may still lead on a promise that has been broken.
    bound_for: float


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
        self.me, self.term = me, 0
        self._others = [voter for voter in voters if voter != me]
        self._timing = timing
        self._rng = rng
        self._recovered_at = now + timing.promise
        self._incarnation = rng.getrandbits(63)
        self._resigned = False
        self._stagger = timing.stagger(voters.index(me), len(voters))
        self._peak_patience, self._peak_at = 0.0, now

        # As a voter.
        self._promised_to = ""
        self._promised_incarnation = 0
        self._promised_until = now
        self._following = False
        # The end of the latest promise that this task, or a voter of its, has broken.
        self._bound_until = now

        # As a candidate or leader: since when, who has agreed, and until when that is enough.
        self.role = Role.FOLLOWER
        self._role_since = now
        self._grants: dict[str, _Grant] = {}
        self._quorum_until = now
        self._unsent: list[VoteRequest] = []

        # When a follower gives up on its leader, or a leader on its voters, but for patience.
        # The preferred task gets a head start, long enough to win without being unanimous.
        self._deadline = -math.inf if me == preferred else now + 1.5 * timing.promise
        self.wake_at = now

    def leader(self, now: float) -> str | None:
        """Return this task if it leads, or else the one that it has lately heard from."""
        if self.is_elected(now):
            return self.me if now >= self._bound_until else None
        is_waiting = now < max(self._promised_until, self._gives_up_at(now))
        return self._promised_to if self._following and is_waiting else None

    def is_elected(self, now: float) -> bool:
        """Whether this task is the leader or the leader-elect."""
        return self.role is Role.LEADER and self._has_quorum(now)

    def is_bound_by(self, request: VoteRequest, now: float) -> bool:
        """Whether it would make a difference if the sender of an earlier request resigned."""
        is_waiting = self._following or now < self._promised_until
        return is_waiting and self.role is Role.FOLLOWER and self._is_promised(request)

    def tick(self, now: float, may_stand: bool = True) -> list[VoteRequest]:
        """Let time pass. A task that is due to stand for election and may not awaits `resume`."""
        if now < self.wake_at:
            return []
        self._note_delay(now - self.wake_at, now)
        self._deadline += now - self.wake_at
        if unsent := self._unsent:
            self._unsent, self.wake_at = [], now
            return unsent
        if self.role is Role.FOLLOWER and now < (due := self._gives_up_at(now) + self._stagger):
            # In short steps, so as to notice a stall.
            self.wake_at = min(due + self._jitter() / 20, now + self._timing.unit)
            return []
        if self._resigned or not may_stand:
            self._become_follower(self._deadline, now)
            self.wake_at = math.inf
            return []
        if self.role is Role.PRE_CANDIDATE:
            # Ask again, but keep listening for earlier replies: a link may just be slow.
            self.wake_at = now + self._timing.unit / 2 + self._jitter()
            return self._requests(VoteKind.PRE_VOTE, now)
        if self.role is not Role.LEADER:
            return self._become(Role.PRE_CANDIDATE, now)
        if self.is_elected(now):
            self._deadline = now + self._timing.lease
        elif now > self._gives_up_at(now):
            # Our heartbeats may be arriving unanswered, and binding voters to us.
            self._become_follower(now + self._timing.promise, now)
            return []
        self.wake_at = now + self._timing.heartbeat
        return self._requests(VoteKind.HEARTBEAT, now)

    def resume(self, now: float) -> None:
        """Note that this task may stand for election again."""
        if self.wake_at == math.inf and not self._resigned:
            self.wake_at = now

    def resign(self, now: float) -> list[VoteRequest]:
        """Never lead again. This task still votes."""
        has_voters = self.role in (Role.CANDIDATE, Role.LEADER)
        self._resigned = True
        self._become_follower(now, now)
        return self._requests(VoteKind.RESIGN, now) if has_voters else []

    def on_refusal(self, request: VoteRequest, now: float) -> None:
        """Note that the sender of an earlier request now refuses connections."""
        if self.is_bound_by(request, now):
            self._bound_until = max(self._bound_until, self._promised_until)
            self._end_promise(now)

    def on_request(self, request: VoteRequest, now: float) -> VoteReply:
        """Decide on another task's request."""
        if request.kind is VoteKind.RESIGN:
            if self.is_bound_by(request, now):
                self._end_promise(now)
            return self._reply(False, now)
        granted = self._may_grant(request, now)
        if granted and request.kind is not VoteKind.PRE_VOTE:
            if self.role is Role.CANDIDATE:
                self._withdraw(now)
            if self._following and self._is_promised(request):
                last_heard = self._promised_until - self._timing.promise
                self._note_delay(now - last_heard - self._timing.heartbeat, now)
            self.term = request.term
            self._promised_to, self._promised_incarnation = request.sender, request.incarnation
            self._promised_until = now + self._timing.promise
            self._following = request.kind is VoteKind.HEARTBEAT
            self._become_follower(self._promised_until, now)
        return self._reply(granted, now)

    def on_reply(self, request: VoteRequest, reply: VoteReply, now: float) -> list[VoteRequest]:
        """Take in the reply to one of this task's requests."""
        if request.kind is not self.role.value or request.sent_at < self._role_since:
            return []
        if request.kind is VoteKind.PRE_VOTE:
            self.term = max(self.term, reply.term)
        if reply.granted:
            if not self.is_elected(now):
                self._note_delay(now - request.sent_at, now)
            self._bound_until = max(self._bound_until, now + reply.bound_for)
            grant = _Grant(request.sent_at, reply.recovered)
            self._grants[request.voter] = max(grant, self._grants.get(request.voter, grant))
        return self._advance(now)

    def _reply(self, granted: bool, now: float) -> VoteReply:
        bound_for = max(self._bound_until - now, 0.0)
        return VoteReply(granted, self.term, now >= self._recovered_at, bound_for)

    def _end_promise(self, now: float) -> None:
        self._promised_until, self._following = now, False
        self._become_follower(now, now)

    def _may_grant(self, request: VoteRequest, now: float) -> bool:
        if self.is_elected(now) or (now < self._promised_until and not self._is_promised(request)):
            return False
        if request.kind is VoteKind.PRE_VOTE:
            has_leader = self._following or self.role is Role.LEADER
            is_patient = has_leader and now < self._gives_up_at(now)
            is_successor = self._is_promised(request) or request.sender == self._promised_to
            return not is_patient or (self._following and is_successor)
        if request.kind is VoteKind.HEARTBEAT or request.term > self.term:
            return True
        # Two candidates in one term would split the vote, so the later name gives way.
        is_rival = self.role is Role.CANDIDATE and request.term == self.term
        return is_rival and request.sender < self.me

    def _withdraw(self, now: float) -> None:
        """Free the voters of a candidacy that has given way, since the rival may need them."""
        self._unsent += self._requests(VoteKind.RESIGN, now)
        self._incarnation = self._rng.getrandbits(63)

    def _is_promised(self, request: VoteRequest) -> bool:
        promised = self._promised_to, self._promised_incarnation
        return (request.sender, request.incarnation) == promised

    def _gives_up_at(self, now: float) -> float:
        weight = _LEADER_PATIENCE if self.role is Role.LEADER else self._following
        return self._deadline + weight * self._patience(now)

    def _patience(self, now: float) -> float:
        return self._peak_patience * math.exp2((self._peak_at - now) / _PATIENCE_HALF_LIFE)

    def _note_delay(self, seconds: float, now: float) -> None:
        # The promise itself allows for some.
        excess = seconds - self._timing.unit / 4
        wanted = min(_PATIENCE_FACTOR * excess, self._timing.max_patience)
        self._peak_patience, self._peak_at = max(self._patience(now), wanted), now

    def _become(self, role: Role, now: float) -> list[VoteRequest]:
        if role is not Role.LEADER:
            # A new leader keeps its votes: they are its first lease.
            self._grants, self._quorum_until = {}, now
        if role is Role.CANDIDATE:
            self.term += 1
        self.role, self._role_since, self._following = role, now, False
        self._deadline = now + self._timing.lease
        # A candidate that starts over loses the votes on their way, so it waits longer.
        wait = 2 * self._timing.unit + self._jitter()
        self.wake_at = now + (wait if role is Role.CANDIDATE else self._timing.unit)
        return self._requests(VoteKind(role.value), now) + self._advance(now)

    def _advance(self, now: float) -> list[VoteRequest]:
        if self.role in (Role.PRE_CANDIDATE, Role.CANDIDATE) and self._has_quorum(now):
            promoted = Role.LEADER if self.role is Role.CANDIDATE else Role.CANDIDATE
            return self._become(promoted, now)
        return []

    def _become_follower(self, deadline: float, now: float) -> None:
        self.role, self._grants, self._quorum_until = Role.FOLLOWER, {}, now
        self._deadline = deadline
        overdue = now + self._timing.heartbeat + self._timing.unit
        self.wake_at = now if self._unsent else max(now, min(deadline, overdue))

    def _has_quorum(self, now: float) -> bool:
        # The first two tests save a large cluster's leader from counting at every reply.
        if now < self._quorum_until:
            return True
        if 2 * (1 + len(self._grants)) <= 1 + len(self._others):
            return False
        fresh = [g for g in self._grants.values() if now < g.asked_at + self._timing.lease]
        recovered = (now >= self._recovered_at) + sum(grant.recovered for grant in fresh)
        if len(fresh) < len(self._others) and 2 * recovered <= 1 + len(self._others):
            return False
        self._quorum_until = min((g.asked_at for g in fresh), default=now) + self._timing.lease
        return True

    def _requests(self, kind: VoteKind, now: float) -> list[VoteRequest]:
        me, term = self.me, self.term
        return [VoteRequest(kind, me, to, term, now, self._incarnation) for to in self._others]

    def _jitter(self) -> float:
        return self._rng.uniform(0, 1.5 * self._timing.unit)
