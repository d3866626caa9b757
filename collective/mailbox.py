"""Point-to-point messages. They have their own links, one for each direction between two ranks.

So a pending `recv` holds up no collective and no `send`, and any thread may make any of them.
"""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from ringleader.cluster import forking
from ringleader.collective import arrays
from ringleader.collective.algorithms.steps import Step
from ringleader.collective.call_queue import (
    BLOCKING_IN_CALLBACK,
    CallQueue,
    enforce,
    started_future,
)
from ringleader.collective.mesh import Lane, Mesh
from ringleader.collective.operations.arguments import rank_in
from ringleader.collective.transport import framing
from ringleader.collective.transport.wire import LinkClosed
from ringleader.core import locks
from ringleader.core.arguments import integer
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    CancelledError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    RingleaderError,
)
from ringleader.proto.data_plane_pb2 import Transfer


@contextlib.contextmanager
def _breaking(mesh: Mesh, call: str, rank: int, deadline: Deadline) -> Iterator[None]:
    """Half a message may be on a link, so any failure in the block breaks the group."""
    entry = mesh.logbook.begin_message(call, rank)
    try:
        try:
            if mesh.failure:
                raise InterruptedError
            yield
        except Exception as error:
            cause = mesh.blame(error, deadline, [rank])
            raise cause.reworded(f"{call} failed: {cause}") from None
    except BaseException as outcome:
        mesh.logbook.end_message(entry, outcome)
        if not isinstance(outcome, Exception):
            mesh.abort(f"was interrupted by {type(outcome).__name__} in {call}")
        raise
    mesh.logbook.end_message(entry, None)


def _enforce(mesh: Mesh, deadline: Deadline, future: Future[Any], rank: int) -> None:
    enforce(deadline, future, lambda: mesh.expire(deadline, [rank], None))


class _Outbox:
    """Sends to one rank, in order."""

    def __init__(self, mesh: Mesh, rank: int) -> None:
        self.queue = CallQueue()
        self._mesh, self._rank = mesh, rank
        self._wire = mesh.new_wire(Lane.OUTGOING)
        self._order = threading.Lock()

    @property
    def is_current_thread(self) -> bool:
        """Whether the caller is a callback of one of these sends."""
        return self.queue.is_current_thread

    def send(self, array: Array, tag: int, deadline: Deadline) -> Future[None]:
        """Send what the link takes at once, and leave the rest to the queue's thread."""
        step = Step(framing.frame(self._rank, Transfer(tag=tag), array), flush=False)

        def push(step: Step) -> None:
            with _breaking(self._mesh, f"send(dst={self._rank}, tag={tag})", self._rank, deadline):
                if step.sends and self._rank in self._mesh.departed:
                    raise LinkClosed(self._rank)
                self._wire.complete(step, deadline)

        with self._order:
            if self.queue.pending:
                queued = self.queue.submit(lambda: push(step._replace(flush=True)))
                _enforce(self._mesh, deadline, queued, self._rank)
                return queued
            push(step)
            if self._wire.waiting_for:
                return self.queue.submit(lambda: push(Step()))
        return _done(None)


class _Inbox:
    """Receives from one rank. One waiter at a time reads the link, on behalf of them all."""

    def __init__(self, mesh: Mesh, rank: int) -> None:
        self.queue = CallQueue()
        self._mesh, self._rank = mesh, rank
        self._changed = locks.Condition()
        self._reader: threading.Thread | None = None
        self._closing = False
        self._wanted: dict[int, collections.deque[Future[Array]]] = {}
        # Memory that claimants have offered for their messages.
        self._offers: weakref.WeakKeyDictionary[Future[Array], Array] = weakref.WeakKeyDictionary()
        self._unclaimed: dict[int, collections.deque[Array]] = {}
        self._wire = mesh.new_wire(Lane.INCOMING)
        mesh.interrupts.append(self._announce)

    @property
    def is_current_thread(self) -> bool:
        """Whether the caller is a callback of a message that this inbox is delivering."""
        return self._reader is threading.current_thread()

    def expect(self, tag: int, into: Array | None) -> Future[Array]:
        """Claim the next message with this tag that nobody has claimed."""
        future: Future[Array] = started_future()
        with self._changed:
            if tag in self._unclaimed:
                return _done(_take(self._unclaimed, tag))
            if into is not None:
                self._offers[future] = into
            self._wanted.setdefault(tag, collections.deque()).append(future)
        return future

    def deliver(self, tag: int, array: Array) -> None:
        """Hand a message to its claimant, or keep it for one."""
        with self._changed:
            if tag not in self._wanted:
                self._unclaimed.setdefault(tag, collections.deque()).append(array)
                return
            claimant = _take(self._wanted, tag)
        claimant.set_result(array)
        self._announce()

    def collect(self, future: Future[Array], tag: int, deadline: Deadline, optional: bool) -> None:
        """Wait until a claim is met, or fail it. If `optional`, a sender may leave instead."""
        try:
            with _breaking(self._mesh, f"recv(src={self._rank}, tag={tag})", self._rank, deadline):
                try:
                    self._wait(future, deadline)
                except LinkClosed:
                    if not (optional and self._mesh.has_left(self._rank)):
                        raise
            failure: RingleaderError = CancelledError("the group closed before the message came")
        except RingleaderError as error:
            failure = error
        with self._changed:
            unmet = future in self._wanted.get(tag, ())
            if unmet:
                self._wanted[tag].remove(future)
                if not self._wanted[tag]:
                    del self._wanted[tag]
        if unmet:
            future.set_exception(failure)

    def close(self) -> None:
        """Cancel the claims that are left. Nobody else is counting on them."""
        self._closing = True
        self._wire.interrupt()
        self._announce()
        self.queue.close()
        with self._changed:
            # The reader may be this very thread, under a signal handler or a callback.
            self._changed.wait_for(lambda: self._reader in (None, threading.current_thread()))

    def _wait(self, future: Future[Array], deadline: Deadline) -> None:
        def may_go_on() -> bool:
            # Our own messages need no reader: they are delivered as they are sent.
            can_read = self._reader is None and self._rank != self._mesh.rank
            return future.done() or can_read or self._closing or bool(self._mesh.failure)

        with self._changed:
            if not self._changed.wait_for(may_go_on, deadline.remaining):
                raise TimeoutError
            if future.done() or self._closing:
                return
            if self._mesh.failure:
                raise InterruptedError
            self._reader = threading.current_thread()
        try:
            while not future.done():
                header, array = self._wire.run(framing.receive(self._rank, self._offer), deadline)
                if array is None:
                    raise DataLossError("a message came without its array")
                self.deliver(header.tag, array)
        except InterruptedError:
            if not self._closing:
                raise
        finally:
            self._reader = None
            self._announce()

    def _offer(self, header: Transfer, size: int) -> Array | None:
        with self._changed:
            claims = self._wanted.get(header.tag)
            return self._offers.pop(claims[0], None) if claims else None

    def _announce(self) -> None:
        with self._changed:
            self._changed.notify_all()


class Mailbox:
    """One member's messages, ordered for each source and tag."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._lock = threading.Lock()
        self._closed = False
        self._outboxes: dict[int, _Outbox] = {}
        self._inboxes: dict[int, _Inbox] = {}

    @property
    def is_used(self) -> bool:
        """Whether any message has been sent or asked for."""
        return bool(self._outboxes or self._inboxes)

    @property
    def sending(self) -> bool:
        """Whether any send has yet to finish."""
        return any(outbox.queue.pending for outbox in list(self._outboxes.values()))

    def send(
        self, x: Any, dst: Any, tag: Any, deadline: Deadline, *, blocking: bool
    ) -> Future[None]:
        """Start sending. `x` is borrowed until the future is done."""
        array, (dst, tag) = arrays.read(x), self.check(dst, "dst", tag, blocking=blocking)
        if dst == self._mesh.rank:
            self._box(self._inboxes, _Inbox, dst).deliver(tag, array.copy())
            return _done(None)
        outbox: _Outbox = self._box(self._outboxes, _Outbox, dst)
        return outbox.send(array, tag, deadline)

    def receive(
        self,
        src: Any,
        tag: Any,
        deadline: Deadline,
        *,
        blocking: bool,
        optional: bool = False,
        into: Array | None = None,
    ) -> Future[Array]:
        """Claim a message. If `blocking`, wait for it on this thread.

        An `optional` claim is cancelled, and breaks nothing, if its sender leaves in good order.
        The message may be read straight `into` an array that suits it.
        """
        src, tag = self.check(src, "src", tag, blocking=blocking)
        inbox: _Inbox = self._box(self._inboxes, _Inbox, src)
        future = inbox.expect(tag, into)
        if blocking and not future.done():
            inbox.collect(future, tag, deadline, optional)
        elif not future.done():
            if inbox.queue.pending:
                _enforce(self._mesh, deadline, future, src)
            inbox.queue.submit(lambda: inbox.collect(future, tag, deadline, optional))
        return future

    def check(self, rank: Any, name: str, tag: Any, *, blocking: bool) -> tuple[int, int]:
        """Check a message's tag and its other rank, whose `name` is "src" or "dst"."""
        forking.refuse_child()
        if not -(2**63) <= (tag := integer(tag, "tag")) < 2**63:
            raise InvalidArgumentError(f"tag must fit in 64 bits, and {tag} does not")
        rank = rank_in(len(self._mesh.peers), rank, name)
        box = (self._inboxes if name == "src" else self._outboxes).get(rank)
        if blocking and box is not None and box.is_current_thread:
            raise FailedPreconditionError(BLOCKING_IN_CALLBACK)
        return rank, tag

    def close(self) -> None:
        """Finish sending, and then cancel the receives that are left."""
        with self._lock:
            self._closed = True
        try:
            for outbox in self._outboxes.values():
                outbox.queue.close()
        finally:
            for inbox in self._inboxes.values():
                inbox.close()

    def _box(self, boxes: dict[int, Any], kind: Callable[[Mesh, int], Any], rank: int) -> Any:
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the group is closed")
            if self._mesh.failure:
                raise self._mesh.refusal()
            if rank not in boxes:
                boxes[rank] = kind(self._mesh, rank)
            return boxes[rank]


def _take(queues: dict[int, collections.deque[Any]], tag: int) -> Any:
    """Pop a tag's oldest entry. Programs use step numbers as tags, so empty queues must go."""
    oldest = queues[tag].popleft()
    if not queues[tag]:
        del queues[tag]
    return oldest


def _done(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future
