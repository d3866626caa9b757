"""Whole tensors, to and from a worker's connections, over a link of any transport.

Clients upload and download this way, and a worker copies from another by downloading.
"""

import asyncio
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

import numpy as np
from google.protobuf.message import DecodeError

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, forking, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.engine.interpreters import message_lane
from ringleader.collective.engine.lanes import Outcome, Purpose, Request
from ringleader.collective.engine.plan import Part, message_plan
from ringleader.collective.transport import negotiation
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.collective.transport.link import Link
from ringleader.core import encoding
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array, packed
from ringleader.core.errors import (
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    PeerLostError,
    RingleaderError,
    translate,
)
from ringleader.proto.data_plane_pb2 import GoAway, Hello, Transfer

_GOAWAY_TIMEOUT = 2.0
_MAX_HEADER_BYTES = 64 << 10
_DIALLER, _WORKER = 0, 1


class _LinkEnded(Exception):
    """The link closed, or its lane was interrupted."""


class _Conversation:
    """One end's lane of messages. A `Transfer` is one message, and its tensor is the next."""

    def __init__(self, end: int) -> None:
        self.lane = message_lane(self, end, 2, math.inf)
        self.peer = 1 - end
        self._space = np.empty(_MAX_HEADER_BYTES, np.uint8)

    def connect(self, rank: int) -> None:
        """For the lane: its one link is already being made."""

    def refuse_entry(self) -> NoReturn:
        """For the lane: say why it cannot take a call."""
        forking.refuse_child()
        if self.lane.closed:
            raise _LinkEnded
        raise FailedPreconditionError("a signal handler cannot make a transfer during another")

    def send(self, header: Transfer, array: Array | None, deadline: Deadline) -> None:
        if array is not None:
            header.tensor.CopyFrom(encoding.encode_layout(array))
        encoded = np.frombuffer(header.SerializeToString(), np.uint8)
        for each in [encoded] if array is None else [encoded, packed(array)]:
            self._run(Purpose.SENDING, Part(message_plan(each.dtype), each), deadline)

    def receive(
        self, deadline: Deadline, admit: Callable[[Transfer, int], None] | None = None
    ) -> tuple[Transfer, Array | None]:
        """`admit` hears a tensor's size first, and may refuse it."""
        length = self._receive_into(self._space, deadline, lenient=True).rows
        try:
            header = Transfer.FromString(self._space[:length].tobytes())
        except DecodeError:
            raise DataLossError("a tensor's header is damaged") from None
        if not header.HasField("tensor"):
            return header, None
        shape, dtype = encoding.decode_layout(header.tensor)
        if admit:
            admit(header, math.prod(shape) * dtype.itemsize)
        try:
            array = np.empty(shape, dtype)
        except ValueError:
            raise InvalidArgumentError(f"shape {shape} is too large") from None
        self._receive_into(array, deadline)
        return header, array

    def _receive_into(self, array: Array, deadline: Deadline, *, lenient: bool = False) -> Request:
        part = Part(message_plan(array.dtype), None, array)
        return self._run(Purpose.RECEIVING, part, deadline, lenient)

    def _run(
        self, purpose: Purpose, part: Part, deadline: Deadline, lenient: bool = False
    ) -> Request:
        request = self.lane.start(purpose, part, self.peer, 0, deadline.remaining, False, lenient)
        match request.wait(math.inf):
            case Outcome.DONE:
                return request
            case Outcome.TIMED_OUT:
                raise TimeoutError
            case Outcome.UNFIT | Outcome.DAMAGED:
                raise DataLossError("a transfer's bytes are not what its header said")
            case Outcome.OUT_OF_MEMORY:
                raise MemoryError
        raise self.lane.exception or _LinkEnded


async def serve(
    line: ControlStream,
    admit: Callable[[Transfer, int], None],
    respond: Callable[[Transfer, Array | None], Array | None],
    replying: set[ControlStream],
) -> None:
    """Answer requests on a thread until the link ends.

    `admit` makes room for an upload or refuses it, and `respond` stores a tensor or finds one.
    The line is in `replying` while a tensor is on its way out.
    """
    if line.link is None:
        return
    link, ours, for_ever = line.link, _Conversation(_WORKER), Deadline(None)
    ours.lane.attach(ours.peer, link)

    def answer() -> None:
        request, array = ours.receive(for_ever, admit)
        try:
            array = respond(request, array)
        except RingleaderError as error:
            ours.send(Transfer(error=encoding.encode_error(error)), None, for_ever)
        else:
            replying.add(line)
            ours.send(Transfer(), array, for_ever)
            replying.discard(line)

    def converse() -> None:
        try:
            while True:
                answer()
        except _LinkEnded:
            pass
        except (RingleaderError, MemoryError) as error:
            # The rest of the request is still on its way, so the link cannot carry a reply.
            goaway = GoAway(error=encoding.encode_error(translate(error)))
            with contextlib.suppress(TimeoutError):
                loop.run(asyncio.wait_for(line.part(goaway), _GOAWAY_TIMEOUT))
        finally:
            replying.discard(line)
            ours.lane.close()
            link.close()

    threading.Thread(target=converse, name="ringleader-transfer", daemon=True).start()
    try:
        await line.listen()
    finally:
        ours.lane.interrupt()


class _Route:
    """One link to a worker, which one thread at a time borrows."""

    def __init__(self, peer: channels.Peer, me: Identity, settings: Settings) -> None:
        self.problem: RingleaderError | None = None
        self._peer = peer
        self._link: Link | None = None
        self._ours = _Conversation(_DIALLER)
        self._ended = threading.Event()
        self._dialling = loop.submit(
            negotiation.dial(peer, Hello(purpose=Hello.TRANSFER), me, settings, self._keep)
        )

    def ask(
        self, request: Transfer, array: Array | None, deadline: Deadline
    ) -> Array | RingleaderError | None:
        try:
            self._ours.send(request, array, deadline)
            reply, result = self._ours.receive(deadline)
        except _LinkEnded:
            self._ended.wait(1)  # The control stream knows why.
            raise (self.problem or self._peer.lost()).reworded() from None
        except TimeoutError:
            raise DeadlineExceededError(
                f"a transfer with {self._peer} took over {deadline}"
            ) from None
        return encoding.decode_error(reply.error) if reply.HasField("error") else result

    def cut(self, problem: RingleaderError) -> None:
        """End the present transfer. Call it on the loop."""
        self.problem = self.problem or problem
        self._ended.set()
        self._ours.lane.interrupt()

    def close(self) -> None:
        self._dialling.cancel()
        loop.call_soon(self._release)

    def _release(self) -> None:
        self.cut(CancelledError("the link is closed"))
        self._ours.lane.close()
        if self._link:
            self._link.close()

    async def _keep(self, line: ControlStream) -> None:
        if line.link is not None and self.problem:
            line.link.close()
        elif line.link is not None:
            self._link = line.link
            self._ours.lane.attach(self._ours.peer, line.link)
        await line.listen()
        verdict = line.ended.result()
        self.cut(encoding.decode_error(verdict.error) if isinstance(verdict, GoAway) else verdict)


class TransferClient:
    """Carries tensors to and from one worker. Any number of threads may use it at once."""

    def __init__(self, peer: channels.Peer, me: Identity, settings: Settings) -> None:
        self._peer = peer
        self._new_route = functools.partial(_Route, peer, me, settings)
        self._lock = threading.Lock()
        self._idle: list[_Route] = []
        self._busy: set[_Route] = set()
        self._closed: RingleaderError | None = None

    def download(self, connection: str, handle: int, deadline: Deadline) -> Array:
        """Return a writable copy of a tensor that exists."""
        array = self._ask(Transfer(connection=connection, handle=handle), None, deadline)
        if array is None:
            raise DataLossError("a download came back without its tensor")
        return array

    def upload(self, connection: str, handle: int, device: int, array: Array) -> None:
        """Store a tensor under a new handle."""
        self._ask(
            Transfer(connection=connection, handle=handle, device=device), array, Deadline(None)
        )

    def close(self, reason: RingleaderError) -> None:
        """End every transfer with `reason`. Call it on the loop."""
        with self._lock:
            self._closed = reason
            for route in self._busy:
                route.cut(reason)
            while self._idle:
                self._idle.pop().close()

    def _ask(self, request: Transfer, array: Array | None, deadline: Deadline) -> Array | None:
        try:
            with self._borrow() as route:
                reply = route.ask(request, array, deadline)
            if isinstance(reply, RingleaderError):
                raise reply
        except PeerLostError as error:
            if error.tasks:
                raise
            raise PeerLostError(f"lost {self._peer}: {error}", tasks=[self._peer.name]) from None
        return reply

    @contextlib.contextmanager
    def _borrow(self) -> Iterator[_Route]:
        with self._lock:
            if self._closed:
                raise self._closed.reworded()
            while self._idle and self._idle[-1].problem:
                self._idle.pop().close()
            route = self._idle.pop() if self._idle else self._new_route()
            self._busy.add(route)
        reusable = False
        try:
            yield route
            reusable = True
        finally:
            with self._lock:
                self._busy.remove(route)
                if reusable and not self._closed:
                    self._idle.append(route)
                else:
                    route.close()
