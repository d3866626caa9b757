"""The interface of both engines. A lane is a set of links, and the requests that use them.

A communicator has one lane for collectives and one for messages, so that neither holds up the
other. A lane only reports what happened to it. Its *owner*, a Python object, finds the root cause.
"""

import enum
from typing import Any, NamedTuple, Protocol

from ringleader.collective.engine.link import Link
from ringleader.collective.engine.plan import Part, Staging


class Outcome(enum.IntEnum):
    """How a request ended. From INTERRUPTED on, the lane is broken and all its requests fail."""

    PENDING = 0
    DONE = 1
    MISMATCHED = 2  # Every rank has found that their calls differ. `notes` has all their frames.
    UNFIT = 3  # The message does not fit, and stays queued. `notes` has its layout.
    CANCELLED = 4
    INTERRUPTED = 5
    TIMED_OUT = 6
    LINK_CLOSED = 7
    PAST_LAST_CALL = 8
    DAMAGED = 9
    OUT_OF_MEMORY = 10
    RAISED = 11  # Python code that the lane called raised its `exception`.


class RequestKind(enum.IntEnum):
    """What a request is."""

    COLLECTIVE = 0
    SENDING = 1
    RECEIVING = 2
    PROBING = 3


class Record(NamedTuple):
    """What the flight recorder keeps of a request. `began` and `ended` are 0 until they happen."""

    purpose: int
    # A collective's number, or a message's tag. None is any tag, and a peer of -1 is any rank.
    number_or_tag: int | None
    peer: int
    signature: bytes
    layout: bytes | None
    rows: int
    began: float
    ended: float


class Request(Protocol):
    """One collective or message from its submission to its result, like MPI_Request."""

    outcome: int  # An `Outcome`.
    purpose: int  # A `Purpose`.
    background: bool  # It is asynchronous.
    thread: int  # The thread that submitted it.
    staging: Staging | None  # That of its first part.
    # Of the message that it matched.
    rows: int
    is_object: bool
    # For the owner's use. No other attribute may be set.
    entry: Any

    def wait(self, max_seconds: float, /) -> int:
        """Wait until it ends or the time is up, running signal handlers, and return the outcome."""

    def poll(self) -> int:
        """Return the outcome, after what little work can be done at once."""

    def watch(self) -> bool:
        """Have `next_finished` return it, or return False if it has ended already."""

    def cancel(self) -> bool:
        """Withdraw a receive or a probe that is unmatched. Return whether it is cancelled."""

    def abandon(self) -> bool:
        """Let an unmatched send go on in the background from a copy. Return whether it was one."""

    def result(self) -> Any:
        """Return the first part's target, or the array that the lane made, or None."""

    def notes(self) -> bytes:
        """Return the layout of the message that it matched, or see `Outcome`."""

    def waiting_for(self) -> list[int]:
        """Return the ranks that it needs next."""

    def record(self) -> tuple[Any, ...]:
        """Return the fields of a `Record`."""


class Lane(Protocol):
    """What both kinds of lane have. Any thread may call any method.

    A lane calls its owner's `connect(rank)` when it first needs a link.
    """

    # The default for requests, in seconds.
    timeout: float
    # Ranks outnumber cores, so a wait should not spin.
    crowded: bool
    # This rank's position among those on its host, from 0 to 1, which picks its core if `crowded`.
    place: float
    # Links are read even when no request is pending.
    drains: bool
    # No more requests are taken.
    closed: bool
    # The thread on which a call may not block, or 0.
    callback_thread: int
    exception: BaseException | None

    def call(self, *arguments: Any) -> Any:
        """Make a user's call. Unusual arguments go to the owner's `prepare_and_call`."""

    def attach(self, rank: int, link: Link, /) -> None:
        """Start using a link. It must stay open until the lane has closed."""

    def detach(self, rank: int, for_good: bool, /) -> None:
        """Note that a rank has left, and if `for_good` that no link to it can still be attached."""

    def interrupt(self) -> None:
        """Break the lane."""

    def failure(self) -> tuple[int, int, float, list[int]]:
        """Return what broke the lane, the rank at fault, a timeout, and the ranks awaited."""

    def pending(self, limit: int, /) -> list[Request]:
        """Return the oldest requests that have not ended, or with -1 all of them."""

    def next_finished(self) -> Request | None:
        """Wait for a request in the background to end, or return None once the lane has closed.

        One that succeeded and was not watched may be left out.
        """

    def records(self, count: int, /) -> list[tuple[Any, ...]]:
        """Return the fields of the latest successes' `Record`s, oldest first."""

    def close(self) -> None:
        """Break the lane, and release its links and its thread."""


class CollectiveLane(Lane, Protocol):
    """Runs collectives one after another."""

    # The thread that is in a blocking call, or 0. While there is one, `call` asks its owner.
    caller: int
    # Read-only: the numbers of the latest calls to begin and to succeed. Forming the group is 0.
    calls: int
    last_success: int

    def start(
        self, parts: list[Part], timeout: float | None, background: bool, resumes: bool, /
    ) -> Request:
        """Submit a call. One that `resumes` shares the number of the one before."""

    def set_pattern(self, pattern: bytes, /) -> None:
        """Change the pattern of the header exchange, between calls."""

    def use_board(self, board: Any, /) -> None:
        """Take over a native `Board`, between calls. Header exchanges then need no pattern."""

    def limit(self, last_call: int, /) -> None:
        """Break the lane when a later call is about to begin."""


class MessageLane(Lane, Protocol):
    """Matches sends with receives."""

    # Read-only: how many requests it has had.
    submissions: int

    def start(
        self,
        purpose: int,
        part: Part,
        peer: int | None,
        tag: int | None,
        timeout: float | None,
        background: bool,
        lenient: bool,
        /,
    ) -> Request:
        """Submit a request, in which None is any rank or tag.

        A `lenient` receive takes any shape that fits in its target. A `lenient` probe goes on
        waiting when its sender has left.
        """
