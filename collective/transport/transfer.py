"""Whole tensors, to and from a worker's sessions, over a link of any transport.

Clients upload and download this way, and a worker copies from another by downloading.
"""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from ringleader.cluster import loop, rpc
from ringleader.cluster.handshake import Identity
from ringleader.cluster.settings import Settings
from ringleader.collective.algorithms.steps import Step, Steps
from ringleader.collective.transport import framing, negotiation
from ringleader.collective.transport.lifeline import Lifeline
from ringleader.collective.transport.link import Link
from ringleader.collective.transport.wire import LinkClosed, Wire
from ringleader.core import encoding
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    PeerLostError,
    RingleaderError,
    translate,
)
from ringleader.proto.data_plane_pb2 import Farewell, Hello, Transfer

_PEER = 0  # A wire knows its peers by rank, and this one has only one.
_FAREWELL_TIMEOUT = 2.0


def _send(header: Transfer, array: Array | None = None) -> Step:
    return Step(framing.frame(_PEER, header, array))


def _ask(request: Transfer, array: Array | None) -> Steps[Array | RingleaderError | None]:
    yield _send(request, array)
    reply, result = yield from framing.receive(_PEER)
    return encoding.decode_error(reply.error) if reply.HasField("error") else result


async def serve(
    line: Lifeline,
    admit: Callable[[Transfer, int], None],
    respond: Callable[[Transfer, Array | None], Array | None],
    replying: set[Lifeline],
) -> None:
    """Answer requests on a thread until the link ends.

    `admit` makes room for an upload or refuses it, and `respond` stores a tensor or finds one.
    The line is in `replying` while a tensor is on its way out.
    """
    if line.link is None:
        return
    link, wire = line.link, Wire({_PEER: line.link})

    def conversation() -> Steps[None]:
        while True:
            request, array = yield from framing.receive(_PEER, admit)
            try:
                array = respond(request, array)
            except RingleaderError as error:
                yield _send(Transfer(error=encoding.encode_error(error)))
            else:
                replying.add(line)
                yield _send(Transfer(), array)
                replying.discard(line)
            del array  # Or an idle link would keep the last tensor alive.

    def converse() -> None:
        try:
            wire.run(conversation(), Deadline(None))
        except (LinkClosed, InterruptedError):
            pass
        except (RingleaderError, MemoryError) as error:
            # The rest of the request is still on its way, so the link cannot carry a reply.
            farewell = Farewell(error=encoding.encode_error(translate(error)))
            with contextlib.suppress(TimeoutError):
                loop.run(asyncio.wait_for(line.part(farewell), _FAREWELL_TIMEOUT))
        finally:
            replying.discard(line)
            link.close()
            # On the loop, which is the only thread that interrupts.
            loop.call_soon(wire.close)

    threading.Thread(target=converse, name="ringleader-transfer", daemon=True).start()
    try:
        await line.listen()
    finally:
        wire.interrupt()


class _Route:
    """One link to a worker, which one thread at a time borrows."""

    def __init__(self, peer: rpc.Peer, me: Identity, settings: Settings) -> None:
        self.problem: RingleaderError | None = None
        self._peer = peer
        self._links: dict[int, Link] = {}
        self._wire = Wire(self._links)
        self._ended = threading.Event()
        self._dialling = loop.submit(
            negotiation.dial(peer, Hello(purpose=Hello.TRANSFER), me, settings, self._keep)
        )

    def ask(
        self, request: Transfer, array: Array | None, deadline: Deadline
    ) -> Array | RingleaderError | None:
        try:
            return self._wire.run(_ask(request, array), deadline)
        except (LinkClosed, InterruptedError):
            self._ended.wait(1)  # The lifeline knows why.
            raise (self.problem or self._peer.lost()).reworded() from None
        except TimeoutError:
            raise DeadlineExceededError(
                f"a transfer with {self._peer} took over {deadline}"
            ) from None

    def cut(self, problem: RingleaderError) -> None:
        """End the present transfer. Call it on the loop."""
        self.problem = self.problem or problem
        self._ended.set()
        self._wire.interrupt()

    def close(self) -> None:
        self._dialling.cancel()
        loop.call_soon(self._release)

    def _release(self) -> None:
        self.cut(CancelledError("the link is closed"))
        self._wire.close()
        while self._links:
            self._links.popitem()[1].close()

    async def _keep(self, line: Lifeline) -> None:
        if line.link is not None and self.problem:
            line.link.close()
        elif line.link is not None:
            self._links[_PEER] = line.link
            self._wire.wake()
        await line.listen()
        verdict = line.ended.result()
        self.cut(encoding.decode_error(verdict.error) if isinstance(verdict, Farewell) else verdict)


class Courier:
    """Carries tensors to and from one worker. Any number of threads may use it at once."""

    def __init__(self, peer: rpc.Peer, me: Identity, settings: Settings) -> None:
        self._peer = peer
        self._new_route = functools.partial(_Route, peer, me, settings)
        self._lock = threading.Lock()
        self._idle: list[_Route] = []
        self._busy: set[_Route] = set()
        self._closed: RingleaderError | None = None

    def download(self, session: str, handle: int, deadline: Deadline) -> Array:
        """Return a writable copy of a tensor that exists."""
        array = self._ask(Transfer(session=session, handle=handle), None, deadline)
        if array is None:
            raise DataLossError("a download came back without its tensor")
        return array

    def upload(self, session: str, handle: int, device: int, array: Array) -> None:
        """Store a tensor under a new handle."""
        self._ask(Transfer(session=session, handle=handle, device=device), array, Deadline(None))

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
