"""Leader election as a pure state machine: no clock, no network, no thread.

The caller passes in the time, sends the `Appeal`s that come out, and brings back the `Answer`s:

    appeals = election.tick(now)                   # at `wake_at`, or more often
    answer = election.answer(appeal, now)          # on the voter
    appeals = election.count(appeal, answer, now)  # back on the sender

Messages may be lost, delayed or reordered. Clocks need not agree, only run at similar rates.

There is at most one leader at any moment, and that rests on promises rather than on terms:

1. To grant a vote or a heartbeat is to promise to support nobody else, oneself included, for
   `Timing.promise` from when it arrived.
2. A node leads only while a majority's support is younger than `Timing.lease`, counted from when
   it asked. A lease is shorter than a promise, so it lapses before any supporter is free.
3. Nodes have no disk, so one that has just started may have forgotten a promise. Until any such
   promise would have run out it is *unsettled*: it counts towards no majority, and can win none.
   Unanimous support needs no such wait, since it includes every possible rival's.

A node that is stopping may *resign*: it stops leading for good, and then frees its supporters. A
promise is made to one life of a node, so a late resignation cannot free those of its next life.

Pre-votes bind nobody and raise no term. They keep a node that cannot win from tying up voters.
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
    """The election's durations, in seconds, as multiples of one beat."""

    beat: float = 0.2

    @classmethod
    def among(cls, voters: int) -> "Timing":
        """Return the durations for a cluster of this many tasks."""
        return cls(cls.beat * max(1, voters / _VOTERS_AT_FULL_SPEED))

    @property
    def heartbeat(self) -> float:
        """How long a leader leaves between heartbeats. They are most of an idle task's CPU."""
        return 1.5 * self.beat

    @property
    def lease(self) -> float:
        """How long a leader may rely on one answer."""
        return 4 * self.beat

    @property
    def promise(self) -> float:
        """How long a voter is bound by one answer. The excess over a lease allows for drift."""
        return 5 * self.beat

    def turn(self, place: int, voters: int) -> float:
        """How long a freed follower waits to stand. If all stood at once, the vote would split."""
        share = place / voters
        # Drift would shuffle many even turns, so the first few, which usually win, get more room.
        return 2.5 * self.beat * (math.sqrt(share) if voters > _VOTERS_AT_FULL_SPEED else share)


class Kind(enum.IntEnum):
    """What an appeal asks for."""

    PRE_VOTE = 0
    VOTE = 1
    HEARTBEAT = 2
    RESIGN = 3


class Appeal(NamedTuple):
    """A request for support. `sent_at` is on the sender's clock, and only the sender reads it."""

    kind: Kind
    sender: str
    voter: str
    term: int
    sent_at: float = 0.0
    life: int = 0


class Answer(NamedTuple):
    """A voter's reply."""

    granted: bool
    term: int
    settled: bool


class _Support(NamedTuple):
    asked_at: float
    settled: bool


class Election:
    """One node's part in the election."""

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
        self._settled_at = now + timing.promise
        self._life = rng.getrandbits(63)
        self._resigned = False
        self._turn = timing.turn(voters.index(me), len(voters))

        # As a voter.
        self._promised_to: str | None = None
        self._promised_life = 0
        self._promised_until = now
        self._following = False

        # As a candidate or leader: what we are asking for, since when, and who has agreed.
        self._seeking: Kind | None = None
        self._seeking_since = now
        self._support: dict[str, _Support] = {}
        self._last_led = now

        # The preferred node gets a head start, long enough to win without being unanimous.
        self.wake_at = now if me == preferred else now + 1.5 * timing.promise + self._turn

    def leader(self, now: float) -> str | None:
        """Return this node if it leads, or else the one that it has lately heard from."""
        if self._leads(now):
            return self._me
        return self._promised_to if self._following and now < self._promised_until else None

    def tick(self, now: float) -> list[Appeal]:
        """Let time pass."""
        if now < self.wake_at:
            return []
        if self._resigned:
            self._stand_down(now + self._timing.promise)
            return []
        if self._seeking is Kind.PRE_VOTE:
            # Ask again, but keep listening for earlier answers: a link may just be slow.
            self.wake_at = now + self._timing.beat / 2 + self._jitter()
            return self._appeals(Kind.PRE_VOTE, now)
        if self._seeking is not Kind.HEARTBEAT:
            return self._seek(Kind.PRE_VOTE, now)
        if self._leads(now):
            self._last_led = now
        elif now > self._last_led + self._timing.lease:
            # Our heartbeats may be arriving unanswered, and binding voters to us.
            self._stand_down(now + self._timing.promise)
            return []
        self.wake_at = now + self._timing.heartbeat
        return self._appeals(Kind.HEARTBEAT, now)

    def resign(self, now: float) -> list[Appeal]:
        """Never lead again. This node still votes."""
        supported = self._seeking in (Kind.VOTE, Kind.HEARTBEAT)
        self._resigned = True
        self._stand_down(now)
        return self._appeals(Kind.RESIGN, now) if supported else []

    def answer(self, appeal: Appeal, now: float) -> Answer:
        """Decide on another node's appeal."""
        if appeal.kind is Kind.RESIGN:
            if now < self._promised_until and self._is_promised(appeal):
                self._promised_until = now
                self._stand_down(now)
            return Answer(False, self.term, now >= self._settled_at)
        granted = self._may_support(appeal, now)
        if granted and appeal.kind is not Kind.PRE_VOTE:
            self.term = appeal.term
            self._promised_to, self._promised_life = appeal.sender, appeal.life
            self._promised_until = now + self._timing.promise
            self._following = appeal.kind is Kind.HEARTBEAT
            self._stand_down(self._promised_until)
        return Answer(granted, self.term, now >= self._settled_at)

    def count(self, appeal: Appeal, answer: Answer, now: float) -> list[Appeal]:
        """Take in the answer to one of this node's appeals."""
        if appeal.kind is not self._seeking or appeal.sent_at < self._seeking_since:
            return []
        if appeal.kind is Kind.PRE_VOTE:
            self.term = max(self.term, answer.term)
        if answer.granted:
            support = _Support(appeal.sent_at, answer.settled)
            self._support[appeal.voter] = max(support, self._support.get(appeal.voter, support))
        return self._advance(now)

    def _may_support(self, appeal: Appeal, now: float) -> bool:
        if self._leads(now) or (now < self._promised_until and not self._is_promised(appeal)):
            return False
        if appeal.kind is not Kind.VOTE or appeal.term > self.term:
            return True
        # Two candidates in one term would split the vote, so the later name gives way.
        return self._seeking is Kind.VOTE and appeal.term == self.term and appeal.sender < self._me

    def _is_promised(self, appeal: Appeal) -> bool:
        return (appeal.sender, appeal.life) == (self._promised_to, self._promised_life)

    def _seek(self, kind: Kind, now: float) -> list[Appeal]:
        if kind is not Kind.HEARTBEAT:
            # A new leader keeps its votes: they are its first lease.
            self._support = {}
        if kind is Kind.VOTE:
            self.term += 1
        self._seeking, self._seeking_since, self._last_led = kind, now, now
        # Starting over forgets the votes on their way, so they are given longer.
        wait = 2 * self._timing.beat + self._jitter()
        self.wake_at = now + (wait if kind is Kind.VOTE else self._timing.beat)
        return self._appeals(kind, now) + self._advance(now)

    def _advance(self, now: float) -> list[Appeal]:
        if self._seeking in (Kind.PRE_VOTE, Kind.VOTE) and self._has_quorum(now):
            return self._seek(Kind(self._seeking + 1), now)
        return []

    def _stand_down(self, until: float) -> None:
        self._seeking, self._support = None, {}
        self.wake_at = until + self._turn + self._jitter() / 20

    def _leads(self, now: float) -> bool:
        return self._seeking is Kind.HEARTBEAT and self._has_quorum(now)

    def _has_quorum(self, now: float) -> bool:
        fresh = [s for s in self._support.values() if now < s.asked_at + self._timing.lease]
        if len(fresh) == len(self._others):
            return True
        settled = 1 + sum(support.settled for support in fresh)
        return now >= self._settled_at and 2 * settled > 1 + len(self._others)

    def _appeals(self, kind: Kind, now: float) -> list[Appeal]:
        return [Appeal(kind, self._me, voter, self.term, now, self._life) for voter in self._others]

    def _jitter(self) -> float:
        return self._rng.uniform(0, 1.5 * self._timing.beat)
