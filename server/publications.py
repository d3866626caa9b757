"""The `Publications` service: the tensors that this worker keeps under a name."""

import asyncio
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import InvalidArgumentError, ResourceExhaustedError
from ringleader.proto import publication_pb2
from ringleader.proto.publication_pb2 import ClaimRequest, Holding, ListReply, Publication
from ringleader.runtime.memory import SharedTensor
from ringleader.runtime.store import TensorStore

MAX_PUBLICATIONS = 16384
_PAGE_BYTES = 1 << 20


class _Held(NamedTuple):
    publication: Publication
    tensors: list[SharedTensor]
    published_at: float

    def encode(self) -> Holding:
        age, keys = time.monotonic() - self.published_at, [t.key for t in self.tensors]
        return Holding(publication=self.publication, age=age, keys=keys)


class Publications:
    """Use it on the event loop. `find_store` returns the tensors of a client's connection."""

    def __init__(
        self, control_plane: ControlPlane, find_store: Callable[[str], TensorStore]
    ) -> None:
        self._me = control_plane.identity.cluster_id, control_plane.identity.task
        self._find_store = find_store
        self._held: dict[str, _Held] = {}
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        service = publication_pb2.DESCRIPTOR.services_by_name["Publications"]
        control_plane.listener.mount(service, Claim=self._claim, List=self._list)

    def __len__(self) -> int:
        return len(self._held)

    def names(self) -> dict[int, list[str]]:
        """Return each published tensor's names, by its key."""
        names: dict[int, list[str]] = {}
        for name, held in self._held.items():
            for key in {tensor.key for tensor in held.tensors}:
                names.setdefault(key, []).append(name)
        return names

    def clear(self) -> None:
        """Drop every name."""
        self._held.clear()

    async def _claim(self, _: Any, context: channels.Context, sender: Identity) -> None:
        request = await context.read()
        if not (isinstance(request, ClaimRequest) and (name := request.name)):
            raise InvalidArgumentError("a claim must open with a name")
        async with self._locks.setdefault(name, asyncio.Lock()):
            while isinstance(request, ClaimRequest):
                if request.HasField("publish"):
                    self._publish(name, request)
                elif request.lookup:
                    self._lend(name, request)
                elif request.unpublish:
                    self._held.pop(name, None)
                await context.write(self._held[name].encode() if name in self._held else Holding())
                request = await context.read()

    async def _list(self, request: Any, context: channels.Context, sender: Identity) -> ListReply:
        reply, size = ListReply(), 0
        for name in sorted(name for name in self._held if name > request.after):
            if size > _PAGE_BYTES:
                reply.has_more = True
                break
            reply.holdings.append(self._held[name].encode())
            size += reply.holdings[-1].ByteSize()
        return reply

    def _publish(self, name: str, request: ClaimRequest) -> None:
        if len(self._held) >= MAX_PUBLICATIONS:
            raise ResourceExhaustedError(f"a worker keeps at most {MAX_PUBLICATIONS:,} names")
        publication, store = request.publish, self._find_store(request.connection)
        own = [part for part in publication.parts if (part.cluster_id, part.task) == self._me]
        if publication.name != name or len(own) != len(request.handles):
            raise InvalidArgumentError("the publication does not fit its claim or its handles")
        tensors = [
            store.share(h, part.device) for h, part in zip(request.handles, own, strict=True)
        ]
        self._held[name] = _Held(publication, tensors, time.monotonic())

    def _lend(self, name: str, request: ClaimRequest) -> None:
        store, held = self._find_store(request.connection), self._held.get(name)
        if held is None or len(held.tensors) != len(request.handles):
            raise InvalidArgumentError("a lookup needs one handle for each of the worker's parts")
        for handle, tensor in zip(request.handles, held.tensors, strict=True):
            store.put_shared(handle, tensor)
