"""One member's point-to-point messages. They have links of their own."""

import enum
import math
import time
from concurrent.futures import Future
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ringleader.collective.calls.endpoint import Endpoint
from ringleader.collective.calls.failures import Failures
from ringleader.collective.calls.futures import CompoundFuture, RequestFuture
from ringleader.collective.engine import dtype_names
from ringleader.collective.engine.factory import message_lane
from ringleader.collective.engine.header import Layout
from ringleader.collective.engine.lanes import MessageLane, Outcome, Record, Request, RequestKind
from ringleader.collective.engine.plan import Part, Plan, message_plan
from ringleader.collective.mesh.mesh import Mesh, Traffic
from ringleader.collective.operations import arrays, object_encoding, signatures
from ringleader.collective.operations.arguments import rank_in
from ringleader.collective.operations.arrays import Prepared
from ringleader.collective.operations.operands import Operands, writable
from ringleader.core.arguments import integer
from ringleader.core.arrays import cuda_arrays
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import InvalidArgumentError, RingleaderError, translate

_LINGER_POLL_SECONDS = 0.002
# CuPy's errors are among the last two.
_REFUSALS = TypeError, ValueError, MemoryError, RuntimeError


class Wildcard(enum.Enum):
    """As the `src` or the `tag` of `recv`, `recv_object` or `probe`, it matches any."""

    ANY = "ANY"

    def __repr__(self) -> str:
        return "ringleader.ANY"


ANY = Wildcard.ANY


class Status(NamedTuple):
    """What `probe` says of a message. One from `send_object` has the dtype object and no axes."""

    src: int
    tag: int
    dtype: DType
    shape: Shape


class _Envelope(NamedTuple):
    """A message's other rank and its tag. None is any."""

    rank: int | None
    tag: int | None


class Mailbox(Endpoint):
    """Messages are ordered for each source and tag. Any thread may send and receive."""

    lane: MessageLane

    def __init__(self, mesh: Mesh, timeout: float, failures: Failures) -> None:
        super().__init__(mesh, Traffic.MESSAGES, failures)
        self.lane = message_lane(self, mesh.rank, len(mesh.peers), timeout)
        self.lane.drains = True

    @property
    def sending(self) -> bool:
        """Whether any send has yet to finish."""
        return any(request.purpose == RequestKind.SENDING for request in self.lane.pending(-1))

    def send(self, x: Any, dst: int, tag: int, timeout: float) -> Future[None]:
        """Start sending. `x` is borrowed until the future is done."""
        future: Future[None] = self.lane.call(ANY, x, dst, None, None, tag, timeout, True)
        return future

    def receive(self, src: int, tag: int, timeout: float) -> Array:
        """Wait for a message."""
        array: Array = self.lane.call(ANY, None, None, None, src, tag, timeout, False)
        return array

    def cached_plan(self, kind: None, dtype: DType | None, op: None, root: int) -> Plan | None:
        """For the lane: return a message's plan, or None if it needs `prepare_and_call`."""
        return message_plan(dtype) if dtype is None or dtype_names.is_plain(dtype) else None

    def prepare_and_call(
        self,
        wildcard: Wildcard,
        x: Any,
        dst: Any,
        out: Any,
        src: Any,
        tag: Any,
        timeout: Any,
        async_op: Any,
    ) -> Any:
        """For the lane: send, receive, or both, with arguments that must be checked first."""
        operands = Operands()
        try:
            sending = None if dst is None else _outgoing(operands, x, None if src is None else out)
            if dst is None and out is None:
                operands.ignore(x)
            receiving = None if src is None else _incoming(operands, out)
            if operands.stage:
                operands.stage.start([sending] if sending else [])
        except _REFUSALS as error:
            raise translate(error) from None
        return self.submit(sending, dst, receiving, src, tag, timeout, async_op)

    def send_object(self, value: Any, dst: Any, tag: Any, timeout: Any, async_op: Any) -> Any:
        """Send a copy of JSON values, bytes and arrays."""
        encoded = None if dst is None else object_encoding.encode(value)
        sending = None if encoded is None else Part(message_plan(encoded.dtype, True), encoded)
        return self.submit(sending, dst, None, None, tag, timeout, async_op)

    def receive_object(self, src: Any, tag: Any, timeout: Any, async_op: Any) -> Any:
        """Receive what `send_object` sent."""
        receiving = Prepared([Part(message_plan(None, True))], object_encoding.decode)
        return self.submit(
            None, None, None if src is None else receiving, src, tag, timeout, async_op
        )

    def receive_into(self, out: Any, src: Any, tag: Any, timeout: Any, async_op: Any) -> Any:
        """Receive any message that fits, and return its source and its tag."""
        self.check_entry(blocking=not async_op)
        operands = Operands()
        try:
            (part,), _ = _incoming(operands, operands.write(out))
            if operands.stage:
                operands.stage.start([])
        except _REFUSALS as error:
            raise translate(error) from None
        if part.unpacked and part.target is not None:
            part.target[...] = part.unpacked[0]  # A shorter message leaves the rest as it was.
        envelope = self._envelope(src, "src", tag)
        limit = None if timeout is None else seconds(timeout)
        try:
            request = self.lane.start(
                RequestKind.RECEIVING, part, *envelope, limit, bool(async_op), True
            )
            if async_op:
                return self.future_of(request, lambda _: _source_and_tag(request))
            self.wait(request)
        except BaseException as error:
            self.abort_started_call(error)
            raise
        return _source_and_tag(request)

    def submit(
        self,
        sending: Part | None,
        dst: Any,
        receiving: Prepared | None,
        src: Any,
        tag: Any,
        timeout: Any,
        async_op: Any,
    ) -> Any:
        """Start a send, a receive, both or neither, and return the result or its future."""
        self.check_entry(blocking=not async_op)
        timeout, background = None if timeout is None else seconds(timeout), bool(async_op)
        to = self._envelope(dst, "dst", tag) if sending else _Envelope(None, None)
        source = self._envelope(src, "src", tag) if receiving else to
        send = receive = finish = None
        try:
            # The receive is posted first, so that its message lands in place.
            if receiving:
                (part,), finish = receiving
                receive = self.lane.start(
                    RequestKind.RECEIVING, part, *source, timeout, background, False
                )
            if sending:
                send = self.lane.start(
                    RequestKind.SENDING, sending, *to, timeout, background, False
                )
            result = None if background else self._wait_for_both(send, receive)
        except BaseException as error:
            self.abort_started_call(error)
            raise
        if not background:
            return finish(result) if finish else result
        if send and receive:
            return self._future_of_both(send, self.future_of(receive, finish))
        return self.future_of(request, finish) if (request := receive or send) else _done()

    def probe(self, src: Any, tag: Any, timeout: Any) -> Status | None:
        """Describe the message that a receive would take, or return None once the time is up."""
        self.check_entry(blocking=False)
        patience = self.lane.timeout if timeout is None else seconds(timeout)
        if src is None:
            return None
        envelope, part = self._envelope(src, "src", tag), Part(message_plan(None))
        # With a time of its own, a probe is a question, to which a rank that has left answers no.
        is_timed = timeout is not None and patience < math.inf
        request = self.lane.start(RequestKind.PROBING, part, *envelope, math.inf, False, is_timed)
        try:
            request.wait(patience)
        except BaseException as interruption:
            self.raise_for(request, interruption)
        if request.cancel():
            return None
        self.wait(request)
        record, layout = Record(*request.record()), Layout.parse(request.notes())
        assert record.number_or_tag is not None
        if request.is_object:
            return Status(record.peer, record.number_or_tag, np.dtype(object), ())
        dtype = dtype_names.decode(layout.dtype_name)
        return Status(record.peer, record.number_or_tag, dtype, layout.shape(request.rows))

    def raise_for_both(
        self, send: Request, receive: Request, interruption: BaseException | None
    ) -> NoReturn:
        """For the lane: raise the error of a blocking `sendrecv`."""
        if interruption is None and receive.outcome == Outcome.UNFIT:
            self._let_go(send)
        self.raise_for(send if receive.outcome == Outcome.DONE else receive, interruption)

    def drain(self) -> None:
        """Take no more calls, finish sending, and cancel the receives that are left."""
        self.lane.closed = True
        for request in self.lane.pending(-1):
            if request.purpose == RequestKind.SENDING:
                request.wait(math.inf)
        for request in [request for request in self.lane.pending(-1) if not request.cancel()]:
            request.wait(math.inf)
        # If a frame reaches a socket that has closed, its kernel drops what it has yet to send.
        deadline = Deadline(self.lane.timeout)
        while self.mesh.has_messages_in_flight and not deadline.expired:
            time.sleep(_LINGER_POLL_SECONDS)

    def _envelope(self, rank: Any, name: str, tag: Any) -> _Envelope:
        if name == "dst" and (rank is ANY or tag is ANY):
            raise InvalidArgumentError("ANY is for receiving: a send needs one rank and one tag")
        if tag is not ANY and not -(2**63) <= (tag := integer(tag, "tag")) < 2**63:
            raise InvalidArgumentError(f"tag must fit in 64 bits, and {tag} does not")
        rank = None if rank is ANY else rank_in(len(self.mesh.peers), rank, name)
        return _Envelope(rank, None if tag is ANY else tag)

    def _wait_for_both(self, send: Request | None, receive: Request | None) -> Any:
        try:
            result = self.wait(receive) if receive else None
        except InvalidArgumentError:
            if send:
                self._let_go(send)
            raise
        if send:
            self.wait(send)
        return result

    def _let_go(self, send: Request) -> None:
        """Stop borrowing the array of a send whose receive has failed.

        To wait for it would hang if the other rank's receive has failed too.
        """
        if not send.outcome and send.abandon():
            self.future_of(send).add_done_callback(RequestFuture.hand_over)
        else:
            self.wait(send)

    def _future_of_both(self, send: Request, received: RequestFuture) -> Future[Any]:
        both, sent = CompoundFuture(self.failures), self.future_of(send)

        def after_send(_: object) -> None:
            (value, error), (_, send_error) = received.hand_over(), sent.hand_over()
            both.end(value, error or send_error)

        def after_receive(_: object) -> None:
            if (error := received.hand_over()[1]) and send.abandon():
                sent.add_done_callback(RequestFuture.hand_over)
                both.end(None, error)
            else:
                sent.add_done_callback(after_send)

        received.add_done_callback(after_receive)
        return both

    def _explain_refusal(self, request: Request, record: Record) -> RingleaderError:
        which = f"the message from rank {record.peer} with tag {record.number_or_tag}"
        if request.is_object:
            return InvalidArgumentError(f"{which} is an object: take it with recv_object")
        theirs = Layout.parse(request.notes())
        array = signatures.spell_layout(theirs, theirs.shape(request.rows))
        if record.layout is None:
            return InvalidArgumentError(f"{which} is an array, {array}: take it with recv")
        mine = Layout.parse(record.layout)
        out = signatures.spell_layout(mine, mine.shape(record.rows))
        return InvalidArgumentError(f"out is {out}, but {which} is {array}. It is still waiting")


def _source_and_tag(request: Request) -> tuple[int, int | None]:
    record = Record(*request.record())
    return record.peer, record.number_or_tag


def _outgoing(operands: Operands, x: Any, out: Any) -> Part:
    array = operands.read(x)
    is_on_host = out is not None and not cuda_arrays.is_cuda(out)
    overlaps = is_on_host and np.may_share_memory(array, writable(out))
    array = np.array(array, dtype_names.native(array.dtype), copy=overlaps or None, order="C")
    return Part(message_plan(array.dtype), array, staging=operands.stage)


def _incoming(operands: Operands, out: Any) -> Prepared:
    """It shares its staging with the send, so that an `out` is not written before `x` is read."""
    if out is None:
        stage = operands.stage
        return Prepared([Part(message_plan(None), staging=stage)], stage.result if stage else None)
    target, unpacked = arrays.staged(array := operands.write(out), is_output=True)
    part = Part(
        message_plan(target.dtype), None, target, None, None, None, unpacked, operands.stage
    )
    return Prepared([part], operands.returning(out, array))


def _done() -> Future[None]:
    future: Future[None] = Future()
    future.set_result(None)
    return future
