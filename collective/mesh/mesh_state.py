"""One rank's links and its group's root cause, as a pure state machine: no clock, socket or thread.

Each event is a method, which returns the actions to carry out. Call `tick` at `wake_at`.

A link is dialled when first needed, by the lower rank of its pair, and has a control stream.
How that stream ends says what became of the peer:

1. With a GoAway that counts its collectives, it has *departed*. Only calls that need it fail.
2. With a GoAway that has an error, its group is *broken*. So is ours, and we pass the same error
   on, which is how every rank comes to raise the root cause. If it also counts its collectives, we
   first finish those, so that a departure never undoes a call that has succeeded on some rank.
3. With no GoAway, it is *lost*, and the group breaks after a grace period. But a rank that is gone
   when we first dial it for messages may just have finished, so it counts as departed. If it
   crashed, its neighbours will say so.

A closed link or a missed deadline is only a symptom, so it too waits for a better explanation. But
once a call has failed on a rank whose streams have all ended with no GoAway, none can come.
"""

import collections
import math
from typing import NamedTuple, TypeAlias

from ringleader.cluster.rpc.channels import Peer
from ringleader.collective.engine.link import Link
from ringleader.core.encoding import decode_error, encode_error
from ringleader.core.errors import DeadlineExceededError, PeerLostError, RingleaderError
from ringleader.core.text import listing
from ringleader.proto.data_plane_pb2 import GoAway, Hello

# A rank may finish its last call and exit while what it sent is still on its way. So for this many
# seconds a loss does not break the group, and a link from a rank that has departed may yet arrive.
GRACE = 0.3
_CLOSED_LINK_TIMEOUT = GRACE + 1
_DIAGNOSIS_TIMEOUT = 5.0
_MAX_EXPLAINED = 8
# No lane says when a call ends, so a rank that is finishing its last one is asked this often.
_POLL_INTERVAL = 0.02


class Dial(NamedTuple):
    """Open a control stream, and report to `negotiated` and then to `stream_ended`."""

    purpose: Hello.Purpose
    rank: int


class Attach(NamedTuple):
    """Give a link to its lane."""

    purpose: Hello.Purpose
    rank: int
    link: Link


class Close(NamedTuple):
    """Close a link."""

    link: Link


class Detach(NamedTuple):
    """Tell the lanes that a rank has departed, and whether its last link has arrived."""

    rank: int
    for_good: bool


class Limit(NamedTuple):
    """Allow no collective after this one, and then report progress to `reached`."""

    last_call: int


class Diagnose(NamedTuple):
    """Ask who is holding up collective `number`, or with None a message. Report to `diagnosed`."""

    timeout: float
    awaited: list[int]
    number: int | None


class Leave(NamedTuple):
    """Interrupt the lanes, stop dialling, and send a GoAway on every stream. It may be repeated."""

    goaway: GoAway


Action: TypeAlias = Dial | Attach | Close | Detach | Limit | Diagnose | Leave


class _Suspicion(NamedTuple):
    """An error that will break the group at `due`, unless something explains it first."""

    due: float
    error: RingleaderError
    rank: int | None = None
    # A call has already failed, so the rank's departure would change the error but not excuse it.
    is_fatal: bool = True


class MeshState:
    """What one rank knows of the others. Only its events change it."""

    def __init__(self, rank: int, peers: list[Peer]) -> None:
        self._rank, self._peers = rank, peers
        self.links: dict[tuple[Hello.Purpose, int], Link] = {}
        # The root cause, once the group is broken.
        self.failure: RingleaderError | None = None
        # For each rank that has departed, the error for a call that needs it.
        self.departed: dict[int, RingleaderError] = {}
        # The last collective that can still succeed, and the error for any later one.
        self.last_call: float = math.inf
        self._past_last_call: RingleaderError | None = None
        # Once another rank's group is broken: when next to ask if we have finished the last call.
        self._poll_at = math.inf
        # How many collectives had ended when a link closed under a call.
        self._finished = -1
        # What this rank told the others when it broke or closed.
        self._goaway: GoAway | None = None
        self._is_formed = self._is_closed = False
        # A failure that is held back until the group has formed, so `init` returns on all or none.
        self._postponed: RingleaderError | None = None
        self._suspicions: list[_Suspicion] = []
        self._dialled: set[Dial] = set()
        # For each rank, how many streams may yet produce a link.
        self._negotiating: collections.Counter[int] = collections.Counter()
        # For each rank, how many streams have yet to be reported to `stream_ended`.
        self._streams: collections.Counter[int] = collections.Counter()
        # The ranks that are waiting for us to dial them for messages.
        self._callers: set[int] = set()
        # For each rank that has departed, when to stop expecting a link from it.
        self._detach_at: dict[int, float] = {}

    @property
    def wake_at(self) -> float:
        """When `tick` next has something to do."""
        suspicions = (each.due for each in self._suspicions)
        return min([self._poll_at, *suspicions, *self._detach_at.values()])

    def describe(self, rank: int) -> str:
        """Name a rank in a message."""
        return f"rank {rank} ({self._peers[rank].name})"

    def need_link(self, purpose: Hello.Purpose, rank: int) -> list[Action]:
        """A lane needs a link."""
        if self._rank < rank:
            return self._dial(purpose, rank)
        # Both ranks need a link for collectives, but only one may know of a message.
        return self._dial(Hello.CALL_BACK if purpose == Hello.MESSAGES else Hello.WATCH, rank)

    def accepted(self, purpose: Hello.Purpose, rank: int) -> list[Action]:
        """A rank has opened a stream. `answered` must follow."""
        if purpose not in (Hello.WATCH, Hello.CALL_BACK):
            self._negotiating[rank] += 1
        if purpose != Hello.CALL_BACK:
            return []
        self._callers.add(rank)
        return self._dial(Hello.MESSAGES, rank)

    def answered(self, purpose: Hello.Purpose, rank: int, link: Link | None) -> list[Action]:
        """A stream that we accepted has produced its link, or has ended without one."""
        if purpose == Hello.CALL_BACK:
            self._callers.discard(rank)
        elif purpose != Hello.WATCH:
            # A gRPC server is patient with callers, so only our own dial notices a freeze in time.
            self._streams[rank] += link is not None
            watch = [] if link is None else self._dial(Hello.WATCH, rank)
            return watch + self.negotiated(purpose, rank, link)
        return []

    def negotiated(self, purpose: Hello.Purpose, rank: int, link: Link | None) -> list[Action]:
        """A stream that we dialled has produced its link, or has ended without one."""
        self._negotiating[rank] -= 1
        if link is None:
            return []
        if self._goaway is not None or (purpose, rank) in self.links:
            return [Close(link)]
        self.links[purpose, rank] = link
        return [Attach(purpose, rank, link)]

    def stream_ended(self, rank: int, end: GoAway | RingleaderError, now: float) -> list[Action]:
        """A stream that we dialled, or that has a link, has ended."""
        self._streams[rank] -= 1
        if self._goaway is not None:
            return []
        if isinstance(end, RingleaderError):
            self._suspicions.append(_Suspicion(now + GRACE, end, rank, is_fatal=False))
            return self._skip_grace(rank)
        if end.HasField("calls"):
            return self._depart(rank, end, now)
        cause = decode_error(end.error)
        if isinstance(cause, PeerLostError) and self._peers[self._rank].name in cause.tasks:
            cause = cause.reworded(f"the other ranks have given this one up: {cause}")
        if self._is_formed or not end.formed:
            return self.fail(cause)
        self._postponed = self._postponed or cause
        return []

    def formed(self) -> list[Action]:
        """This rank has finished call 0, which forms the group."""
        self._is_formed = True
        return self.fail(self._postponed) if self._postponed else []

    def reached(self, number: int, finished: int) -> list[Action]:
        """This rank has begun a collective, or depends on it, and has finished so many."""
        cause = self.failure or self._past_last_call
        is_due = self._poll_at < math.inf and self._is_formed and finished >= self.last_call
        if cause and (is_due or number > self.last_call):
            return self._fail_after(cause, finished)
        return []

    def link_closed(self, rank: int, finished: int, now: float) -> list[Action]:
        """A call has failed, since its link closed. The control stream is about to say why."""
        self._finished = finished
        if rank in self.departed:
            return self._fail_after(self._postponed or self.departed[rank], finished)
        lost = self._peers[rank].lost()
        self._suspicions.append(_Suspicion(now + _CLOSED_LINK_TIMEOUT, lost, rank))
        return self._skip_grace(rank)

    def timed_out(self, call: Diagnose, now: float) -> list[Action]:
        """A call has run out of time."""
        is_first = all(each.rank is not None for each in self._suspicions)
        self._suspicions.append(_Suspicion(now + _DIAGNOSIS_TIMEOUT, self._overdue(call, {})))
        return [call] if is_first and self._goaway is None else []

    def diagnosed(self, call: Diagnose, stragglers: dict[int, str]) -> list[Action]:
        """The ranks that held a call up are known, each with what it is doing."""
        return self.fail(self._overdue(call, stragglers))

    def fail(self, error: RingleaderError, calls: int | None = None) -> list[Action]:
        """Break the group, if it is whole. With `calls`, the others may finish that many."""
        self.failure, self.last_call = self.failure or error.reworded(), -math.inf
        self._poll_at = math.inf
        self._suspicions.clear()
        self._detach_at.clear()
        if self._goaway is None:
            cause = encode_error(self.failure)
            self._goaway = GoAway(error=cause, calls=calls, formed=self._is_formed)
        return [] if self._is_closed else [Leave(self._goaway)]

    def close(self, calls: int, regrouping: bool) -> list[Action]:
        """This rank has made its last call. From now on it only closes links that come late."""
        if self._goaway is None:
            self._goaway = GoAway(calls=calls, regrouping=regrouping)
        links, self.links, self._is_closed = self.links, {}, True
        self._poll_at = math.inf
        self._suspicions = [each for each in self._suspicions if each.is_fatal]
        self._detach_at.clear()
        return [Leave(self._goaway), *map(Close, links.values())]

    def tick(self, now: float) -> list[Action]:
        """Time has passed."""
        actions: list[Action] = []
        for each in sorted(self._suspicions, key=lambda each: each.due):
            if each.due > now:
                break
            if each.rank is None or each.is_fatal or self._is_lost(each.rank, each.error):
                return self.fail(self._postponed or each.error)
            self._suspicions.remove(each)
            if each.rank not in self.departed:
                self.departed[each.rank], self._detach_at[each.rank] = each.error, now
                # If it is alive after all and calls, it must not wait for a dial that never comes.
                self._dialled.discard(Dial(Hello.MESSAGES, each.rank))
        for rank in [rank for rank, due in self._detach_at.items() if due <= now]:
            if self._negotiating[rank]:
                # Its end of that link may have been ready first, and have carried a message.
                self._detach_at[rank] = now + GRACE
            else:
                del self._detach_at[rank]
                actions.append(Detach(rank, for_good=True))
        if self._poll_at <= now:
            self._poll_at = now + _POLL_INTERVAL
            actions.append(Limit(int(self.last_call)))
        return actions

    def _fail_after(self, cause: RingleaderError, finished: int) -> list[Action]:
        """Break the group for a departure, but not under a rank in a call that we have finished."""
        return self.fail(cause, finished if self._is_formed else None)

    def _dial(self, purpose: Hello.Purpose, rank: int) -> list[Action]:
        if (dial := Dial(purpose, rank)) in self._dialled or self._goaway is not None:
            return []
        self._dialled.add(dial)
        self._negotiating[rank] += 1
        self._streams[rank] += 1
        return [dial]

    def _skip_grace(self, rank: int) -> list[Action]:
        """Break the group now if a rank is lost and a call has failed for it."""
        # Its link has been read to the end, so nothing is on its way. An earlier loss still wins.
        due = {each.is_fatal: each.due for each in self._suspicions if each.rank == rank}
        return self.tick(due[False]) if len(due) == 2 and not self._streams[rank] else []

    def _is_lost(self, rank: int, error: RingleaderError) -> bool:
        """Whether a stream that ended with no GoAway breaks the group."""
        was_in_use = (Hello.MESSAGES, rank) in self.links or any(
            Dial(purpose, rank) in self._dialled for purpose in (Hello.COLLECTIVE, Hello.WATCH)
        )
        may_have_finished = isinstance(error, PeerLostError) and not was_in_use
        return rank in self._callers or not (rank in self.departed or may_have_finished)

    def _depart(self, rank: int, goaway: GoAway, now: float) -> list[Action]:
        cause: RingleaderError = PeerLostError(
            f"{self.describe(rank)} left the group after {goaway.calls} of its collectives"
            + ", to regroup" * goaway.regrouping,
            tasks=[self._peers[rank].name],
        )
        self.departed[rank] = decode_error(goaway.error) if goaway.HasField("error") else cause
        if any(each.rank == rank and each.is_fatal for each in self._suspicions):
            return self.link_closed(rank, self._finished, now)
        if goaway.HasField("error") and self._poll_at == math.inf:
            self._poll_at, self._past_last_call = now, self.departed[rank]
        self._detach_at.setdefault(rank, now + GRACE)
        if goaway.calls >= self.last_call:
            return [Detach(rank, for_good=False)]
        self.last_call, self._past_last_call = goaway.calls, self.departed[rank]
        return [Limit(goaway.calls), Detach(rank, for_good=False)]

    def _overdue(self, call: Diagnose, stragglers: dict[int, str]) -> RingleaderError:
        names = listing(map(self.describe, stragglers or call.awaited)) or "its peers"
        known = [*stragglers.items()][:_MAX_EXPLAINED]
        details = "".join(f"\n  rank {rank} {doing}" for rank, doing in known)
        me = self.describe(self._rank)
        return DeadlineExceededError(f"{me} waited {call.timeout:g} s for {names}{details}")
