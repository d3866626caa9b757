"""The engine's interface. A lane is a set of links, and the requests that use them.

A member has one lane for collectives and one for messages, so that neither holds up the other.
"""

import enum
from typing import Any, NamedTuple, Protocol

from ringleader.collective.engine.plan import Part
from ringleader.collective.transport.link import Link


class Outcome(enum.IntEnum):
    """How a request ended. From INTERRUPTED on, the lane is broken and ends every request so."""

    PENDING = 0
    DONE = 1
    MISMATCHED = 2  # Every rank has found that their calls differ. `notes` has all their frames.
    UNFIT = 3  # The message stays for another receive. `notes` has its layout.
    CANCELLED = 4
    INTERRUPTED = 5
    TIMED_OUT = 6
    LINK_CLOSED = 7
    PAST_LAST_CALL = 8
    DAMAGED = 9
    OUT_OF_MEMORY = 10
    RAISED = 11  # Python code that the lane called raised its `exception`.


class Purpose(enum.IntEnum):
    """What a request is."""

    COLLECTIVE = 0
    SENDING = 1
    RECEIVING = 2
    PROBING = 3


class Record(NamedTuple):
    """What a lane knows of a request. Each time is 0 until it has come."""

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
    """One call, from its submission to its result, as MPI_Request is."""

    @property
    def outcome(self) -> int:
        """An `Outcome`."""

    @property
    def purpose(self) -> int:
        """A `Purpose`."""

    @property
    def background(self) -> bool:
        """Whether it was submitted with nobody waiting for it."""

    @property
    def thread(self) -> int:
        """The thread that submitted it."""

    @property
    def rows(self) -> int:
        """The rows of the message that it met."""

    @property
    def is_object(self) -> bool:
        """Whether that message is an object."""

    # For the owner's use.
    entry: Any

    def wait(self, patience: float, /) -> int:
        """Wait for up to so many seconds, running signal handlers, and return the outcome."""

    def poll(self) -> int:
        """Return the outcome, after what little work can be done at once."""

    def watch(self) -> bool:
        """Have `next_finished` return it, or return False if it has ended already."""

    def cancel(self) -> bool:
        """Withdraw a receive or a probe that has met nothing. Return whether it is cancelled."""

    def abandon(self) -> bool:
        """If it is a send that is waiting for its receive, give it a copy and return True."""

    def result(self) -> Any:
        """Return the first part's target, or the array that the lane made, or None."""

    def notes(self) -> bytes:
        """Return the layout of the message that it met, or see `Outcome`."""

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
    # This rank's place among those on its host, from 0 to 1, by which they spread over the cores.
    place: float
    # Links are read even when no request is pending.
    drains: bool
    # No more requests are taken.
    closed: bool
    # The thread on which a call may not block, or 0.
    callback_thread: int
    exception: BaseException | None

    def call(self, *arguments: Any) -> Any:
        """Do as the owner's `prepare_and_call` would, with no Python if the arguments are plain."""

    def attach(self, rank: int, link: Link, /) -> None:
        """Start using a link. It must stay open until the lane has closed."""

    def detach(self, rank: int, for_good: bool, /) -> None:
        """Note that a rank has left, and if `for_good` that no link from it is still to come."""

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
        """Break the lane, and let go of its links and its thread."""


class CollectiveLane(Lane, Protocol):
    """Runs collectives one after another."""

    # The thread that is in a blocking call, or 0. While there is one, `call` asks its owner.
    caller: int

    @property
    def calls(self) -> int:
        """The number of the latest call to begin. Forming the group is call 0."""

    @property
    def last_success(self) -> int:
        """The number of the latest call that succeeded."""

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

    @property
    def submissions(self) -> int:
        """How many requests it has had."""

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
