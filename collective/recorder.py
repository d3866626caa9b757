"""The flight recorder: what each group member is doing, and the last calls that any made."""

import collections
import logging
import operator
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from ringleader.cluster.address import host_id
from ringleader.collective.signature import show
from ringleader.core.text import listing, printable
from ringleader.proto import recorder_pb2
from ringleader.proto.recorder_pb2 import Activity, Call, Participant

SERVICE = recorder_pb2.DESCRIPTOR.services_by_name["Recorder"]
CAPACITY = 4096
_MAX_ERROR_LENGTH = 1000

_log = logging.getLogger(__name__)


class Entry:
    """One call. `number` is None unless it is a collective, and `ended` until it has."""

    __slots__ = ("began", "ended", "error", "label", "number", "signature")

    def __init__(
        self,
        label: str,
        number: int | None,
        signature: bytes,
        began: float,
        ended: float | None = None,
    ) -> None:
        self.label = label
        self.number = number
        self.signature = signature
        self.began = began
        self.ended = ended
        self.error = ""

    def end(self, error: BaseException | None = None) -> None:
        """Note that the call is over."""
        if error is not None:
            self.error = f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]
        self.ended = time.monotonic()

    def encode(self, waiting_for: Iterable[int] = ()) -> Call:
        """Return the entry as a message."""
        return Call(
            label=self.label,
            number=self.number,
            signature=show(self.signature),
            began=self.began,
            ended=self.ended,
            error=printable(self.error),
            waiting_for=waiting_for,
        )


class Logbook:
    """One member's part of the record. Any thread may write to it, and none takes a lock."""

    def __init__(self, recorder: "Recorder", label: str, epoch: int | None) -> None:
        self.label = label
        self.epoch = epoch
        # The latest collective that ran in Python.
        self.latest: Entry | None = None
        # The sends and receives that are waiting, each with the rank at its other end.
        self.messages: dict[Entry, int] = {}
        # Gives the ranks that the present collective needs next.
        self.awaited: Callable[[], list[int]] = list
        # Gives the latest so many calls that ran in the native core, which keeps its own ring.
        self.native: Callable[[int], Sequence[tuple[int, bytes, float, float | None]]] | None = None
        self._history, self._native_history = recorder.history, recorder.native_history

    def begin(self, number: int, began: float) -> Entry:
        """Record the start of a collective, whose signature is not known yet."""
        self.latest = entry = Entry(self.label, number, b"", began)
        self._history.append(entry)
        return entry

    def begin_message(self, signature: str, rank: int) -> Entry:
        """Record the start of a send or a receive. Pass the entry to `end_message`."""
        entry = Entry(self.label, None, signature.encode(), time.monotonic())
        self.messages[entry] = rank
        self._history.append(entry)
        return entry

    def end_message(self, entry: Entry, error: BaseException | None) -> None:
        """Record the end of a send or a receive."""
        del self.messages[entry]
        entry.end(error)

    def native_entries(self, count: int = CAPACITY) -> list[Entry]:
        """Return the latest calls in the native core's ring."""
        source = self.native
        return [Entry(self.label, *call) for call in source(count)] if source else []

    def close(self) -> None:
        """Move the native core's calls into the history, which outlives the group."""
        entries, self.native, self.awaited = self.native_entries(), None, list
        self._native_history.extend(entries)

    def describe(self, participant: Participant) -> None:
        """Fill in the member's latest call, and those that are pending."""
        participant.label = self.label
        if self.epoch is not None:
            participant.epoch = self.epoch
        candidates = [*self.native_entries(1), *filter(None, [self.latest])]
        if latest := max(candidates, key=lambda entry: entry.began, default=None):
            participant.latest.CopyFrom(latest.encode())
            if latest.ended is None:
                participant.pending.append(latest.encode(self.awaited()))
        participant.pending.extend(e.encode([rank]) for e, rank in self.messages.copy().items())


class Recorder:
    """One task's record: the last `CAPACITY` calls of all its groups."""

    def __init__(self) -> None:
        self.history: collections.deque[Entry] = collections.deque(maxlen=CAPACITY)
        # From closed groups. Kept apart, since they come late and would push newer calls out.
        self.native_history: collections.deque[Entry] = collections.deque(maxlen=CAPACITY)
        # Gives the clients' ops that this task is running.
        self.running: Callable[[], Iterable[str]] = list

    def begin(self, label: str, signature: str) -> Entry:
        """Record the start of something that is no group's call, such as a regroup."""
        entry = Entry(label, None, signature.encode(), time.monotonic())
        self.history.append(entry)
        return entry

    def activity(self, participants: list[Participant], logbooks: list[Logbook] | None) -> Activity:
        """Return a snapshot, with the history if it is given the open `logbooks`."""
        entries = [] if logbooks is None else self._latest(logbooks)
        return Activity(
            host=host_id().partition("/")[0],
            participants=participants,
            history=[entry.encode() for entry in entries],
            site=_users_line() if any(each.HasField("epoch") for each in participants) else "",
            running=map(printable, self.running()),
            now=time.monotonic(),
        )

    def _latest(self, logbooks: list[Logbook]) -> list[Entry]:
        """Return the last calls to begin, and any earlier messages that are still pending."""
        began = operator.attrgetter("began")
        native = (entry for logbook in logbooks for entry in logbook.native_entries())
        entries = sorted([*self.history.copy(), *self.native_history.copy(), *native], key=began)
        pending = (entry for logbook in logbooks for entry in logbook.messages.copy())
        return sorted({*entries[-CAPACITY:], *pending}, key=began)


def log_stalls(task: str, participants: Iterable[Participant], interval: float) -> None:
    """Log each call once as it becomes `interval` old, if called at that interval."""
    now = time.monotonic()
    for participant in participants:
        for call in participant.pending:
            if interval <= (waited := now - call.began) < 2 * interval:
                late = listing(f"rank {r} ({participant.tasks[r]})" for r in call.waiting_for)
                message = "%s has waited %.0f s in %s for %s, still alive"
                _log.info(message, task, waited, call.signature, late or "its peers")


def _users_line() -> str:
    """Return the main thread's innermost line that is in no library."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        path, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if not (path.startswith((*libraries, "<frozen")) or str(module).startswith("ringleader.")):
            return printable(f"{path}:{frame.f_lineno}")
        frame = frame.f_back
    return ""
