"""The lane for messages. `native/messages.h` explains its queues and its flow control.

Links are read even when nobody is receiving, so a sender that has credit never waits.
"""

# ruff: noqa: D102
import collections
import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any

from ringleader.collective.engine import header as wire
from ringleader.collective.engine.header import Descriptor, Header, Layout
from ringleader.collective.engine.lanes import Outcome, RequestKind
from ringleader.collective.engine.plan import OF_OBJECT, Part
from ringleader.collective.engine.python import parts
from ringleader.collective.engine.python.lane import Lane, Request
from ringleader.core.dtypes import bytes_of
from ringleader.core.errors import DataLossError

_FRAGMENT_BYTES = 2 << 20
_MAX_CREDIT_BYTES = wire.CREDIT_BYTES + wire.ANNOUNCEMENT_CREDIT_BYTES


@dataclasses.dataclass(eq=False, slots=True)
class _Message:
    source: int
    header: Header
    layout: Layout
    body: wire.Buffer
    was_probed: bool = False

    @property
    def tag(self) -> int:
        return (self.header.key + 2**63) % 2**64 - 2**63


class _Queues:
    def __init__(self) -> None:
        self.unsent: collections.deque[Request] = collections.deque()
        self.announced: dict[int, Request] = {}
        self.accepted: collections.deque[Request] = collections.deque()
        # The request that ends when the frame that is on its way out has left.
        self.in_flight: Request | None = None
        self.numbers = itertools.count()
        self.credit_used = self.credit_held = self.credit_owed = 0
        # `submissions` at the latest question about credit, and at the latest that was answered.
        self.asked_for = self.answered_for = 0
        self.owes_answer = False
        self.unexpected: collections.deque[_Message] = collections.deque()
        self.to_accept: collections.deque[Request] = collections.deque()
        self.arriving: collections.deque[Request] = collections.deque()
        # When a receive from any rank last took a message from this one.
        self.served = 0
        self.reader: Iterator[memoryview] | None = None


def _cost(header: Header) -> int:
    is_announced = header.kind == wire.ANNOUNCEMENT
    overhead = wire.ANNOUNCEMENT_COST if is_announced else wire.MESSAGE_COST
    return overhead + header.descriptor_bytes + header.body_bytes


class Messages(Lane):
    """See `lanes.MessageLane`."""

    def __init__(self, owner: Any, rank: int, size: int, timeout: float) -> None:
        super().__init__(owner, rank, size, timeout)
        self.submissions = 0
        self._peers: collections.defaultdict[int, _Queues] = collections.defaultdict(_Queues)
        self._posted: dict[Request, None] = {}
        # Receives that have their message and wait only for their GPU, each with its size.
        self._uploading: dict[Request, int] = {}
        self._matches = itertools.count(1)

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
        request = Request(self, purpose, [part], timeout, background)
        request.peer, request.tag, request.lenient = peer, tag, lenient
        return self._submit(request)

    def withdraw(self, request: Request) -> bool:
        return self._posted.pop(request, False) is None

    def awaited_by(self, request: Request) -> list[int]:
        others = [rank for rank in range(self._size) if rank != self._rank]
        return others if request.peer is None else [request.peer]

    def _admit(self, request: Request) -> None:
        request.number = self.submissions
        self.submissions += 1
        request.began = time.monotonic()
        self._start_clock(request)
        if request.peer is not None:
            self._dial(request.peer)
        if (source := request.parts[0].source) is None:
            self._post(request)
            return
        request.data = bytes_of(source)
        assert request.peer is not None
        self._peers[request.peer].unsent.append(request)
        if request.peer == self._rank:
            self._send_to_self()

    def _send_to_self(self) -> None:
        unsent = self._peers[self._rank].unsent
        while unsent and self._is_filled(unsent[0]):
            header, layout = self._first_frame(request := unsent.popleft())
            self._route(_Message(self._rank, header, layout, bytes(request.data)))
            self.finish(request, Outcome.DONE)

    def _is_filled(self, request: Request) -> bool:
        is_filled = not request.staging or request.staging.is_filled()
        self._polls |= not is_filled
        return is_filled

    # Matching.

    def _post(self, request: Request) -> None:
        # A receive from any rank prefers a message that a probe has reported, and then the rank
        # that was served longest ago. So a receive agrees with its probe, and no sender starves.
        firsts = (
            next((m for m in peer.unexpected if request.tag in (None, m.tag)), None)
            for rank, peer in sorted(self._peers.items())
            if request.peer in (None, rank)
        )
        ranked = [((not m.was_probed, self._peers[m.source].served), m) for m in firsts if m]
        if not ranked:
            self._posted[request] = None
        elif self._match(request, message := min(ranked, key=lambda pair: pair[0])[1]):
            self._peers[message.source].unexpected.remove(message)

    def _route(self, message: _Message) -> None:
        for request in sorted(self._posted, key=lambda each: each.purpose):
            if request.peer in (None, message.source) and request.tag in (None, message.tag):
                del self._posted[request]
                if self._match(request, message):
                    return
        self._peers[message.source].unexpected.append(message)

    def _match(self, request: Request, message: _Message) -> bool:
        """Show a message to a receive or a probe, and return whether it was taken."""
        peer, header, part = self._peers[message.source], message.header, request.parts[0]
        from_any = request.peer is None
        request.peer, request.tag, request.rows = message.source, message.tag, header.rows
        request.is_object, request.noted = bool(header.flags), message.layout.encode()
        if request.purpose == RequestKind.PROBING:
            message.was_probed |= from_any
            self.finish(request, Outcome.DONE)
            return False
        if not self._fits(request, message):
            self.finish(request, Outcome.UNFIT)
            return False
        if from_any or message.was_probed:
            peer.served = next(self._matches)
        target = part.target
        if target is None:
            target = parts.new_array(part, message.layout, header.rows)
        request.made = target
        request.data = bytes_of(request.made)[: header.rows * message.layout.row_bytes]
        request.matched, request.number = True, header.number
        peer.credit_owed += _cost(header)
        if header.kind == wire.ANNOUNCEMENT:
            peer.to_accept.append(request)
        else:
            request.data[:] = message.body
            self._complete(request)
        return True

    def _fits(self, request: Request, message: _Message) -> bool:
        part, theirs = request.parts[0], message.layout
        if request.is_object != bool(part.plan.flags & OF_OBJECT):
            return False
        if (target := part.target) is None:
            return True
        if theirs.dtype_name != part.plan.dtype_name:
            return False
        if request.lenient:
            return request.rows * theirs.row_bytes <= target.nbytes
        return theirs.shape(request.rows) == target.shape

    def _complete(self, request: Request) -> None:
        parts.unpack(request.parts[0])
        if request.staging:
            self._uploading[request] = request.rows * Layout.parse(request.noted).row_bytes
        else:
            self.finish(request, Outcome.DONE)

    def _finish_uploads(self) -> None:
        for request, size in [*self._uploading.items()]:
            if request.staging and request.staging.finish(size):
                del self._uploading[request]
                self.finish(request, Outcome.DONE)
        self._polls |= bool(self._uploading)

    # The links.

    def _read(self, rank: int, peer: _Queues) -> Iterator[memoryview]:
        """Act on a link's frames. It yields the memory that it needs filled."""
        while True:
            yield (start := memoryview(bytearray(wire.HEADER_BYTES)))
            header = Header.parse(start)
            if header.kind in (wire.MESSAGE, wire.ANNOUNCEMENT) and not header.flags & ~wire.OBJECT:
                peer.credit_held += _cost(header)
                if peer.credit_held > _MAX_CREDIT_BYTES:
                    break
                yield (described := memoryview(bytearray(header.descriptor_bytes)))
                layout = Descriptor.parse(header, described, 0).layout
                assert layout
                yield memoryview(body := bytearray(header.body_bytes))
                self._route(_Message(rank, header, layout, body))
            elif header.kind == wire.ACCEPTANCE and header.number in peer.announced:
                peer.accepted.append(peer.announced.pop(header.number))
                peer.accepted[-1].matched = True
            elif header.kind == wire.FRAGMENT and peer.arriving:
                request = peer.arriving[0]
                if request.number != header.number or header.body_bytes > len(request.data):
                    break
                yield request.data[: header.body_bytes]
                request.data = request.data[header.body_bytes :]
                if not request.data:
                    self._complete(peer.arriving.popleft())
            elif header.kind == wire.CREDIT and header.rows <= peer.credit_used:
                peer.credit_used -= header.rows
                peer.owes_answer |= header.number == wire.QUESTION
                if header.number == wire.ANSWER:
                    peer.answered_for = peer.asked_for
            else:
                break
        raise DataLossError(f"rank {rank} sent a frame that makes no sense here")

    def _first_frame(self, request: Request) -> tuple[Header, Layout]:
        rows, layout = parts.rows_and_layout(part := request.parts[0])
        assert layout and request.tag is not None
        flags = wire.OBJECT if part.plan.flags & OF_OBJECT else 0
        sizes = rows, wire.NO_ROWS, len(layout.encode()), len(request.data)
        return Header(wire.MESSAGE, flags, 0, request.tag % 2**64, *sizes), layout

    def _send_first_frame(self, rank: int, peer: _Queues) -> bool:
        header, layout = self._first_frame(request := peer.unsent[0])
        if peer.credit_used + _cost(header) > wire.CREDIT_BYTES:
            if _cost(header) <= wire.CREDIT_BYTES and request.number >= peer.answered_for:
                if peer.asked_for > peer.answered_for:
                    return False
                peer.asked_for = self.submissions
                self._send(rank, Header(wire.CREDIT, number=wire.QUESTION).encode())
                return True
            header = header._replace(kind=wire.ANNOUNCEMENT, body_bytes=0)
        if rank in self._left or peer.credit_used + _cost(header) > _MAX_CREDIT_BYTES:
            return False
        peer.unsent.popleft()
        peer.credit_used += _cost(header)
        request.number = next(peer.numbers) & 0xFFFFFFFF
        if header.kind == wire.ANNOUNCEMENT:
            peer.announced[request.number] = request
        else:
            peer.in_flight, request.matched = request, True
        start = header._replace(number=request.number).encode() + layout.encode()
        self._send(rank, start, request.data[: header.body_bytes])
        return True

    def _write(self, rank: int, peer: _Queues) -> bool:
        """Queue an idle link's next frame, and return whether there was one."""
        if peer.in_flight:
            self.finish(peer.in_flight, Outcome.DONE)
            peer.in_flight = None
        if peer.to_accept:
            peer.arriving.append(request := peer.to_accept.popleft())
            self._send(rank, Header(wire.ACCEPTANCE, number=request.number).encode())
        elif peer.owes_answer or peer.credit_owed >= wire.CREDIT_BATCH_BYTES:
            number, peer.owes_answer = wire.ANSWER * peer.owes_answer, False
            self._send(rank, Header(wire.CREDIT, number=number, rows=peer.credit_owed).encode())
            peer.credit_held, peer.credit_owed = peer.credit_held - peer.credit_owed, 0
        elif peer.unsent and self._is_filled(peer.unsent[0]) and self._send_first_frame(rank, peer):
            pass
        elif peer.accepted:
            request = peer.accepted[0]
            body, request.data = request.data[:_FRAGMENT_BYTES], request.data[_FRAGMENT_BYTES:]
            header = Header(wire.FRAGMENT, number=request.number, body_bytes=len(body))
            self._send(rank, header.encode(), body)
            if not request.data:
                peer.in_flight = peer.accepted.popleft()
        return rank in self._sends

    def _advance(self) -> bool:
        advanced = False
        for rank in self._links:
            peer = self._peers[rank]
            peer.reader = peer.reader or self._read(rank, peer)
            while rank not in self._receives:
                self._receive(rank, next(peer.reader))
                advanced = True
            if rank not in self._sends:
                advanced |= self._write(rank, peer)
        self._send_to_self()
        self._finish_uploads()
        if self._left or self._read_closed or self._write_closed:
            for request in self._pending:
                if (missing := self._missing_rank(request)) is not None:
                    self._fail(Outcome.LINK_CLOSED, missing)
                    break
        return advanced

    def _missing_rank(self, request: Request) -> int | None:
        """Return a rank that has left, and without which a request cannot finish."""
        if request.purpose == RequestKind.SENDING:
            has_left = not request.matched and request.peer in self._left | self._read_closed
            return request.peer if has_left or request.peer in self._write_closed else None
        outlasts_sender = request.purpose == RequestKind.PROBING and request.lenient
        # A receive that nobody is waiting for may yet be cancelled.
        if (
            outlasts_sender
            or request in self._uploading
            or not (request.awaited or request.matched)
        ):
            return None
        ranks = self.awaited_by(request)
        return ranks[-1] if ranks and self._read_closed.issuperset(ranks) else None
