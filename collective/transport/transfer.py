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
from ringleader.collective.engine.factory import message_lane
from ringleader.collective.engine.lanes import Outcome, Request, RequestKind
from ringleader.collective.engine.link import Link
from ringleader.collective.engine.plan import Part, message_plan
from ringleader.collective.transport import negotiation
from ringleader.collective.transport.control_stream import ControlStream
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


class _TransferLane:
    """One end's lane of messages. A `Transfer` is one message, and its tensor is the next."""

    def __init__(self, end: int) -> None:
        self.lane = message_lane(self, end, 2, math.inf)
        self.peer = 1 - end
        self._header_buffer = np.empty(_MAX_HEADER_BYTES, np.uint8)

    def connect(self, rank: int) -> None:
        """The lane calls this for a link, but its only one is already being made."""

    def refuse_entry(self) -> NoReturn:
        """The lane calls this when it cannot take a request."""
        forking.refuse_child()
        if self.lane.closed:
            raise _LinkEnded
        raise FailedPreconditionError("a signal handler cannot make a transfer during another")

    def send(self, header: Transfer, array: Array | None, deadline: Deadline) -> None:
        if array is not None:
            header.tensor.CopyFrom(encoding.encode_layout(array))
        encoded = np.frombuffer(header.SerializeToString(), np.uint8)
        for each in [encoded] if array is None else [encoded, packed(array)]:
            self._run(RequestKind.SENDING, each, deadline)

    def receive(
        self, deadline: Deadline, admit: Callable[[Transfer, int], None] | None = None
    ) -> tuple[Transfer, Array | None]:
        """`admit` is told a tensor's size before it is allocated, and may refuse it."""
        length = self._run(RequestKind.RECEIVING, self._header_buffer, deadline, lenient=True).rows
        try:
            header = Transfer.FromString(self._header_buffer[:length].tobytes())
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
        self._run(RequestKind.RECEIVING, array, deadline)
        return header, array

    def _run(self, purpose: int, data: Array, deadline: Deadline, lenient: bool = False) -> Request:
        source, target = (data, None) if purpose == RequestKind.SENDING else (None, data)
        part = Part(message_plan(data.dtype), source, target)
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
    stream: ControlStream,
    admit: Callable[[Transfer, int], None],
    respond: Callable[[Transfer, Array | None], Array | None],
    replying: set[ControlStream],
) -> None:
    """Answer requests on a thread until the link ends.

    `admit` makes room for an upload or refuses it, and `respond` stores a tensor or finds one.
    The stream is in `replying` while a tensor is on its way out.
    """
    if stream.link is None:
        return
    link, transfers, forever = stream.link, _TransferLane(_WORKER), Deadline(None)
    transfers.lane.attach(transfers.peer, link)

    def answer() -> None:
        request, array = transfers.receive(forever, admit)
        try:
            array = respond(request, array)
        except Exception as error:
            transfers.send(Transfer(error=encoding.encode_error(translate(error))), None, forever)
        else:
            replying.add(stream)
            transfers.send(Transfer(), array, forever)
            replying.discard(stream)

    def serve_all() -> None:
        try:
            while True:
                answer()
        except _LinkEnded:
            pass
        except (RingleaderError, MemoryError) as error:
            # The rest of the request is still on its way, so the link cannot carry a reply.
            goaway = GoAway(error=encoding.encode_error(translate(error)))
            with contextlib.suppress(TimeoutError):
                loop.run(asyncio.wait_for(stream.go_away(goaway), _GOAWAY_TIMEOUT))
        finally:
            replying.discard(stream)
            transfers.lane.close()
            link.close()

    threading.Thread(target=serve_all, name="ringleader-transfer", daemon=True).start()
    try:
        await stream.listen()
    finally:
        transfers.lane.interrupt()


class _PooledLink:
    """One link to a worker, which one thread at a time borrows."""

    def __init__(self, peer: channels.Peer, me: Identity, settings: Settings) -> None:
        self.problem: RingleaderError | None = None
        self._peer = peer
        self._link: Link | None = None
        self._transfers = _TransferLane(_DIALLER)
        self._ended = threading.Event()
        self._dialling = loop.submit(self._dial(me, settings))

    def ask(
        self, request: Transfer, array: Array | None, deadline: Deadline
    ) -> Array | RingleaderError | None:
        try:
            self._transfers.send(request, array, deadline)
            reply, result = self._transfers.receive(deadline)
        except _LinkEnded:
            self._ended.wait(1)  # The control stream knows why.
            raise (self.problem or self._peer.lost()).reworded() from None
        except TimeoutError:
            raise DeadlineExceededError(
                f"a transfer with {self._peer} took over {deadline}"
            ) from None
        return encoding.decode_error(reply.error) if reply.HasField("error") else result

    def interrupt(self, problem: RingleaderError) -> None:
        """End the present transfer. Call it on the loop."""
        self.problem = self.problem or problem
        self._ended.set()
        self._transfers.lane.interrupt()

    def close(self) -> None:
        self._dialling.cancel()
        loop.call_soon(self._release)

    def _release(self) -> None:
        self.interrupt(CancelledError("the link is closed"))
        self._transfers.lane.close()
        if self._link:
            self._link.close()

    async def _dial(self, me: Identity, settings: Settings) -> None:
        hello = Hello(purpose=Hello.TRANSFER)
        async with negotiation.dial(self._peer, hello, me, settings) as stream:
            if stream.link is not None and self.problem:
                stream.link.close()
            elif stream.link is not None:
                self._link = stream.link
                self._transfers.lane.attach(self._transfers.peer, stream.link)
            await stream.listen()
            end = stream.ended.result()
            self.interrupt(encoding.decode_error(end.error) if isinstance(end, GoAway) else end)


class TransferClient:
    """Carries tensors to and from one worker. Any number of threads may use it at once."""

    def __init__(self, peer: channels.Peer, me: Identity, settings: Settings) -> None:
        self._peer = peer
        self._new_link = functools.partial(_PooledLink, peer, me, settings)
        self._lock = threading.Lock()
        self._idle: list[_PooledLink] = []
        self._busy: set[_PooledLink] = set()
        self._closed: RingleaderError | None = None

    def download(self, connection: str, handle: int, deadline: Deadline) -> Array:
        """Return a writable copy of a tensor that exists."""
        array = self._ask(Transfer(connection=connection, handle=handle), None, deadline)
        if array is None:
            raise DataLossError("a download came back without its tensor")
        return array

    def upload(
        self, connection: str, handle: int, device: int, array: Array, site: str = ""
    ) -> None:
        """Store a tensor under a new handle. `site` is the user's line that asked for it."""
        request = Transfer(connection=connection, handle=handle, device=device, site=site)
        self._ask(request, array, Deadline(None))

    def close(self, reason: RingleaderError) -> None:
        """End every transfer with `reason`. Call it on the loop."""
        with self._lock:
            self._closed = reason
            for link in self._busy:
                link.interrupt(reason)
            while self._idle:
                self._idle.pop().close()

    def _ask(self, request: Transfer, array: Array | None, deadline: Deadline) -> Array | None:
        try:
            with self._borrow() as link:
                reply = link.ask(request, array, deadline)
            if isinstance(reply, RingleaderError):
                raise reply
        except PeerLostError as error:
            if error.tasks:
                raise
            raise PeerLostError(f"lost {self._peer}: {error}", tasks=[self._peer.name]) from None
        return reply

    @contextlib.contextmanager
    def _borrow(self) -> Iterator[_PooledLink]:
        with self._lock:
            if self._closed:
                raise self._closed.reworded()
            while self._idle and self._idle[-1].problem:
                self._idle.pop().close()
            link = self._idle.pop() if self._idle else self._new_link()
            self._busy.add(link)
        reusable = False
        try:
            yield link
            reusable = True
        finally:
            with self._lock:
                self._busy.remove(link)
                if reusable and not self._closed:
                    self._idle.append(link)
                else:
                    link.close()
