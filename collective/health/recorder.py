"""The flight recorder: what each rank is doing, and the last calls that any made."""

import collections
import dataclasses
import logging
import operator
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ringleader.cluster.config.address import host_id
from ringleader.collective.engine.header import Layout
from ringleader.collective.engine.lanes import Lane, Record, RequestKind
from ringleader.collective.operations import signatures
from ringleader.core.ops import OPS
from ringleader.core.text import listing, printable
from ringleader.proto import recorder_pb2
from ringleader.proto.recorder_pb2 import Activity, Call, RankStatus

SERVICE = recorder_pb2.DESCRIPTOR.services_by_name["Recorder"]
CAPACITY = 4096
_MAX_ERROR_LENGTH = 1000
# A rank may have any number of messages pending. The oldest say the most.
_MAX_PENDING = 256

# A client's op: the client, the op's name and line, its start and end, the bytes of its outputs,
# and its error. It is a plain tuple because every op makes one.
RecordedOp: TypeAlias = tuple[str, str, str, float, float | None, int, str]

_began = operator.attrgetter("began")
_log = logging.getLogger(__name__)


def describe_error(error: BaseException) -> str:
    """Return what the record keeps of an error."""
    return f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]


def _encode_op(op: RecordedOp) -> Call:
    client, name, site, began, ended, size, error = op
    return Call(
        label=printable(client),
        signature=printable(name),
        site=printable(site),
        began=began,
        ended=ended,
        bytes=size,
        error=printable(error),
    )


def _format_call(record: Record) -> str:
    """Return a call as a user wrote it."""
    if record.purpose == RequestKind.COLLECTIVE:
        layout = Layout.parse(record.layout) if record.layout else None
        return signatures.spell(record.signature, layout, record.rows)
    names = {
        RequestKind.SENDING: "send",
        RequestKind.RECEIVING: "recv",
        RequestKind.PROBING: "probe",
    }
    role = "dst" if record.purpose == RequestKind.SENDING else "src"
    rank = "ANY" if record.peer < 0 else record.peer
    tag = "ANY" if record.number_or_tag is None else record.number_or_tag
    return f"{names[RequestKind(record.purpose)]}({role}={rank}, tag={tag})"


def name_call(record: Record) -> str:
    """Return a call as the subject of an error."""
    if record.purpose != RequestKind.COLLECTIVE or not record.began:
        return _format_call(record)
    if record.number_or_tag == 0:
        return "forming the group"
    return f"call {record.number_or_tag}, {_format_call(record)},"


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class RecordedCall:
    """One call: a lane's record of it, or else its name. `ended` is None while it runs."""

    label: str
    call: Record | str
    began: float
    ended: float | None = None
    error: str = ""

    def end(self, error: BaseException | None = None) -> None:
        """Note that the call is over."""
        if self.ended is None:
            if error is not None:
                self.error = describe_error(error)
            self.ended = time.monotonic()

    def encode(self, waiting_for: Iterable[int] = ()) -> Call:
        """Return the entry as a message."""
        call, number = self.call, None
        if isinstance(call, Record) and call.purpose == RequestKind.COLLECTIVE:
            number = call.number_or_tag
        return Call(
            label=self.label,
            number=number,
            signature=_format_call(call) if isinstance(call, Record) else printable(call),
            began=self.began,
            ended=self.ended,
            error=printable(self.error),
            waiting_for=waiting_for,
        )


class FlightRecorder:
    """One rank's part of the record.

    Its lanes keep the calls that succeeded, at the cost of a few stores each, and those that are
    pending. Only a call that failed, and so has an error to show, is written here.
    """

    def __init__(self, task: "TaskRecorder", label: str, epoch: int | None) -> None:
        self.label = label
        self.epoch = epoch
        # The lane for collectives, and then the one for messages.
        self.lanes: list[Lane] = []
        self._task = task
        # One for each of `lanes`.
        self._latest_failures: list[RecordedCall | None] = [None, None]

    def add(self, record: Record) -> RecordedCall:
        """Record a call that has failed. End the entry once the reason is known."""
        entry = RecordedCall(self.label, record, record.began)
        if record.began:
            self._task.history.append(entry)
            self._latest_failures[0 if record.purpose == RequestKind.COLLECTIVE else 1] = entry
        return entry

    def successes(self) -> list[RecordedCall]:
        """Return the latest calls that succeeded."""
        return [self._entry(fields) for lane in self.lanes for fields in lane.records(CAPACITY)]

    def pending(self) -> list[tuple[RecordedCall, list[int]]]:
        """Return the calls that have begun and not ended, each with the ranks that it needs."""
        requests = [request for lane in self.lanes for request in lane.pending(_MAX_PENDING)]
        entries = [(self._entry(request.record()), request) for request in requests]
        return [(e, request.waiting_for()) for e, request in entries if e.began and not e.ended]

    def close(self) -> None:
        """Move the lanes' calls into the task's record, which outlives the group."""
        entries, self.lanes = self.successes(), []
        self._task.closed_history.extend(sorted(entries, key=_began))

    def describe(self, status: RankStatus) -> None:
        """Fill in the rank's latest collective, and the calls that are pending."""
        status.label = self.label
        if self.epoch is not None:
            status.epoch = self.epoch
        pending = self.pending()
        # A call that has timed out still waits, while the others are asked what they are doing.
        for lane, entry in zip(self.lanes, self._latest_failures, strict=False):
            if entry and entry.ended is None:
                pending.append((entry, lane.failure()[3]))
        failure = self._latest_failures[0]
        status.pending.extend(entry.encode(ranks) for entry, ranks in pending)
        ended = [self._entry(fields) for lane in self.lanes[:1] for fields in lane.records(1)]
        calls = [*status.pending, *(each.encode() for each in filter(None, [*ended, failure]))]
        if numbered := [call for call in calls if call.HasField("number")]:
            status.latest.CopyFrom(max(numbered, key=_began))

    def _entry(self, fields: tuple[Any, ...]) -> RecordedCall:
        record = Record(*fields)
        return RecordedCall(self.label, record, record.began, record.ended or None)


class TaskRecorder:
    """One task's record: the last `CAPACITY` calls of all its groups, and as many clients' ops."""

    def __init__(self) -> None:
        self.history: collections.deque[RecordedCall] = collections.deque(maxlen=CAPACITY)
        # From closed groups. Kept apart, since they come late and would push newer calls out.
        self.closed_history: collections.deque[RecordedCall] = collections.deque(maxlen=CAPACITY)
        # Apart too, since ops are many and would push the calls out.
        self.ops: collections.deque[RecordedOp] = collections.deque(maxlen=CAPACITY)
        # Gives the clients' ops that this task is running.
        self.running: Callable[[], Iterable[RecordedOp]] = list

    def begin(self, label: str, name: str) -> RecordedCall:
        """Record the start of something that is no group's call, such as a regroup."""
        entry = RecordedCall(label, name, time.monotonic())
        self.history.append(entry)
        return entry

    def activity(self, ranks: list[RankStatus], recorders: list[FlightRecorder] | None) -> Activity:
        """Return a snapshot, with the history if it is given the open groups' recorders."""
        # The ops that have ended are read first, so that none is also listed as running.
        ended, running = () if recorders is None else self.ops.copy(), list(self.running())
        history = []
        if recorders is not None:
            history = [entry.encode() for entry in self._latest(recorders)]
            history += map(_encode_op, [*ended, *running])
        return Activity(
            host=host_id().partition("/")[0],
            ranks=ranks,
            history=sorted(history, key=_began),
            site=_users_line() if any(each.HasField("epoch") for each in ranks) else "",
            running=[
                printable(f"{name}, submitted at {site}")
                for _, name, site, *_ in running
                # `ranks` shows the collectives already.
                if name not in OPS or not OPS[name].collective
            ],
            now=time.monotonic(),
        )

    def _latest(self, recorders: list[FlightRecorder]) -> list[RecordedCall]:
        """Return the last calls to end, and those that are still pending."""
        successes = (entry for each in recorders for entry in each.successes())
        ended = sorted([*self.history.copy(), *self.closed_history.copy(), *successes], key=_began)
        pending = (entry for each in recorders for entry, _ in each.pending())
        return sorted([*ended[-CAPACITY:], *pending], key=_began)


def log_stalls(task: str, ranks: Iterable[RankStatus], interval: float) -> None:
    """Log each call once as it becomes `interval` old, if called at that interval."""
    now = time.monotonic()
    for status in ranks:
        for call in status.pending:
            if interval <= (waited := now - call.began) < 2 * interval:
                late = listing(f"rank {r} ({status.tasks[r]})" for r in call.waiting_for)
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
