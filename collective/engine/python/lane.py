"""What both lanes share: requests, links, and a thread that does all the work."""

# ruff: noqa: D102
import collections
import math
import queue
import select
import threading
import time
from typing import Any

from ringleader.cluster.rpc import forking
from ringleader.collective.engine.header import Buffer
from ringleader.collective.engine.lanes import Outcome, Record, RequestKind
from ringleader.collective.engine.link import Doorbell, Link
from ringleader.collective.engine.plan import Part
from ringleader.collective.engine.python import parts
from ringleader.core.process import locks

_RECORDS = 4096
# A signal may go to another thread and not end a wait, so look for one this often.
_SIGNAL_SECONDS = 0.1
# A GPU wakes nobody. `poll` has no shorter timeout than this.
_POLL_SECONDS = 0.001


class Request:
    """See `lanes.Request`."""

    def __init__(
        self, lane: "Lane", purpose: int, call: list[Part], timeout: float | None, background: bool
    ) -> None:
        self.purpose, self.parts, self.background = purpose, call, background
        self.staging = call[0].staging
        self.timeout = lane.timeout if timeout is None else timeout
        self.thread = threading.get_ident()
        self.outcome: int = Outcome.PENDING
        self.deadline, self.began, self.ended = math.inf, 0.0, 0.0
        self.entry: Any = None
        self.made: Any = None
        self.noted = b""
        self.awaited = False
        # A collective's number. A message's is its place in the lane, and later on its link.
        self.number, self.resumes = 0, False
        # For messages.
        self.peer: int | None = None
        self.tag: int | None = None
        self.rows = 0
        self.is_object = self.lenient = self.matched = False
        self.data = memoryview(b"")
        self._lane = lane

    def wait(self, max_seconds: float, /) -> int:
        end = time.monotonic() + max_seconds
        self.watch()
        with self._lane.changed:
            while not self.outcome and (left := end - time.monotonic()) > 0:
                self._lane.changed.wait(min(left, _SIGNAL_SECONDS))
        return self.outcome

    def poll(self) -> int:
        return self.wait(0)

    def watch(self) -> bool:
        if not self.awaited:
            self.awaited = True
            self._lane.wake()
        return not self.outcome

    def cancel(self) -> bool:
        with self._lane.changed:
            if not self.outcome and self._lane.withdraw(self):
                self._lane.finish(self, Outcome.CANCELLED)
        return self.outcome == Outcome.CANCELLED

    def abandon(self) -> bool:
        with self._lane.changed:
            if self.purpose != RequestKind.SENDING or self.outcome or self.matched:
                return False
            # A staged send has a copy already, which may still be filling.
            self.data = self.data if self.staging else memoryview(bytes(self.data))
            self.background = True
        return True

    def result(self) -> Any:
        return self.made

    def notes(self) -> bytes:
        return self.noted

    def waiting_for(self) -> list[int]:
        with self._lane.changed:
            return [] if self.outcome else self._lane.awaited_by(self)

    def record(self) -> Record:
        rows, layout = parts.rows_and_layout(self.parts[0])
        if self.purpose == RequestKind.RECEIVING and (target := self.parts[0].target) is not None:
            rows = len(target) if target.ndim else 1
        return Record(
            self.purpose,
            self.number if self.purpose == RequestKind.COLLECTIVE else self.tag,
            -1 if self.peer is None else self.peer,
            self.parts[0].plan.signature,
            layout.encode() if layout else None,
            *(rows, self.began, self.ended),
        )


class Lane:
    """See `lanes.Lane`. `changed` guards all its state."""

    def __init__(self, owner: Any, rank: int, size: int, timeout: float) -> None:
        self.timeout = timeout
        self.crowded = self.drains = self.closed = False
        self.callback_thread, self.place = 0, 0.0
        self.exception: BaseException | None = None
        self.changed = locks.Condition()
        self._owner, self._rank, self._size = owner, rank, size
        self._links: dict[int, Link] = {}
        self._dialled: set[int] = set()
        self._left: set[int] = set()
        self._read_closed: set[int] = set()
        self._write_closed: set[int] = set()
        # For each rank, the memory that is waiting to be sent or filled.
        self._sends: dict[int, list[Buffer]] = {}
        self._receives: dict[int, list[memoryview]] = {}
        self._pending: dict[Request, None] = {}
        self._finished: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._records: collections.deque[Record] = collections.deque(maxlen=_RECORDS)
        self._failure: tuple[int, int, float, list[int]] = (Outcome.PENDING, -1, 0.0, [])
        self._next_deadline = math.inf
        # The latest `_advance` found a request waiting for its GPU.
        self._polls = False
        self._doorbell = Doorbell()
        self._thread: threading.Thread | None = None

    def call(self, *arguments: Any) -> Any:
        return self._owner.prepare_and_call(*arguments)

    def attach(self, rank: int, link: Link, /) -> None:
        with self.changed:
            self._links[rank] = link
            self.wake()

    def detach(self, rank: int, for_good: bool, /) -> None:
        with self.changed:
            self._left.add(rank)
            if for_good and rank not in self._links:
                self._read_closed.add(rank)
                self._write_closed.add(rank)
            self._doorbell.ring()

    def interrupt(self) -> None:
        with self.changed:
            self._fail(Outcome.INTERRUPTED)

    def failure(self) -> tuple[int, int, float, list[int]]:
        return self._failure

    def pending(self, limit: int, /) -> list[Any]:
        with self.changed:
            return [*self._pending][: None if limit < 0 else limit]

    def next_finished(self) -> Request | None:
        return self._finished.get()

    def records(self, count: int, /) -> list[Any]:
        return [*self._records.copy()][-count:]

    def close(self) -> None:
        self.closed = True
        self.interrupt()
        self._finished.put(None)
        self._links.clear()
        if self._thread is None:
            self._doorbell.close()

    def wake(self) -> None:
        """Have the lane's thread look again."""
        forking.refuse_child()
        with self.changed:
            if self._thread is None and not self._failure[0]:
                self._thread = threading.Thread(
                    target=self._work, name="ringleader-lane", daemon=True
                )
                self._thread.start()
            self._doorbell.ring()

    def finish(self, request: Request, outcome: int) -> None:
        """End a request."""
        del self._pending[request]
        request.ended, request.outcome = time.monotonic(), outcome
        if (
            outcome == Outcome.DONE
            and request.purpose != RequestKind.PROBING
            and not request.resumes
        ):
            self._records.append(request.record())
        if request.background:
            self._finished.put(request)
        self.changed.notify_all()

    def withdraw(self, request: Request) -> bool:
        """Take a request out of its queue, unless it is too late for that."""
        return False

    def awaited_by(self, request: Request) -> list[int]:
        """Return the ranks that a request needs next."""
        raise NotImplementedError

    def _admit(self, request: Request) -> None:
        """Set up a request that has just become pending."""

    def _advance(self) -> bool:
        """Act on the bytes that have moved, and return whether that achieved anything."""
        raise NotImplementedError

    def _submit(self, request: Request) -> Request:
        with self.changed:
            if self.closed:
                self._owner.refuse_entry()
            self._pending[request] = None
            if self._failure[0]:
                self.finish(request, self._failure[0])
            else:
                self.wake()
                try:
                    self._admit(request)
                except Exception as error:
                    self._catch(error)
        return request

    def _start_clock(self, request: Request) -> None:
        request.deadline = min(request.deadline, time.monotonic() + request.timeout)
        self._next_deadline = min(self._next_deadline, request.deadline)

    def _fail(self, why: int, rank: int = -1, late: Request | None = None) -> None:
        if not self._failure[0]:
            awaited = self.awaited_by(late) if late else []
            self._failure = why, rank, late.timeout if late else 0.0, awaited
        self._sends.clear()
        self._receives.clear()
        for request in [*self._pending]:
            self.finish(request, self._failure[0])
        self._doorbell.ring()

    def _catch(self, error: Exception) -> None:
        self.exception = error
        self._fail(Outcome.RAISED)

    def _dial(self, rank: int) -> None:
        if rank != self._rank and rank not in self._links and rank not in self._dialled:
            self._dialled.add(rank)
            self._owner.connect(rank)

    def _send(self, rank: int, *buffers: Buffer) -> None:
        for buffer in filter(None, buffers):
            self._dial(rank)
            self._sends.setdefault(rank, []).append(buffer)

    def _receive(self, rank: int, space: memoryview) -> None:
        if space:
            self._dial(rank)
            self._receives.setdefault(rank, []).append(space)

    def _move(self) -> bool:
        """Try each link once, and return whether anything happened."""
        moved = False
        directions: list[tuple[dict[int, Any], set[int]]]
        directions = [(self._sends, self._write_closed), (self._receives, self._read_closed)]
        for queues, closed in directions:
            for rank in queues.keys() & self._links.keys() - closed:
                link, buffers = self._links[rank], queues[rank]
                is_sending = queues is self._sends
                try:
                    count = link.send(buffers) if is_sending else link.receive(buffers[0])
                except EOFError:
                    closed.add(rank)
                    return True
                moved |= bool(count)
                while buffers and count >= len(buffers[0]):
                    count -= len(buffers.pop(0))
                if not buffers:
                    del queues[rank]
                elif count:
                    buffers[0] = memoryview(buffers[0])[count:]
        return moved

    def _work(self) -> None:
        try:
            while not self._failure[0]:
                with self.changed:
                    if self._failure[0] or self._move() | self._advance():
                        self._enforce_deadlines()
                        continue
                    poller, self._polls = self._arm(), False
                    # Arming covers only what happens from now on, so look once more.
                    if self._move() | self._advance() or self._enforce_deadlines():
                        continue
                longest = _POLL_SECONDS if self._polls else 3600
                poller.poll(min(max(self._next_deadline - time.monotonic(), 0), longest) * 1000)
        except Exception as error:
            with self.changed:
                self._catch(error)
        finally:
            with self.changed:
                self._doorbell.close()

    def _arm(self) -> Any:
        poller = select.poll()
        poller.register(*self._doorbell.arm())
        for rank, link in self._links.items():
            reading = rank in self._receives and rank not in self._read_closed
            writing = rank in self._sends and rank not in self._write_closed
            if reading or writing:
                poller.register(*link.arm(reading, writing))
        return poller

    def _enforce_deadlines(self) -> bool:
        if time.monotonic() >= self._next_deadline:
            first = min(self._pending, key=lambda request: request.deadline, default=None)
            self._next_deadline = first.deadline if first else math.inf
            if time.monotonic() >= self._next_deadline:
                self._fail(Outcome.TIMED_OUT, late=first)
        return bool(self._failure[0])
