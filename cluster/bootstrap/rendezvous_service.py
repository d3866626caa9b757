"""Rank 0's side of a rendezvous: it collects every rank's address, and tells them all."""

import abc
import asyncio
import contextlib
import dataclasses

from ringleader.cluster.bootstrap.rendezvous_job import RendezvousJob
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config.address import Address, host_id, own_ip_towards
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.rpc.listener import Listener
from ringleader.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
)
from ringleader.proto import rendezvous_pb2
from ringleader.proto.rendezvous_pb2 import RendezvousReply, RendezvousRequest

SERVICE = rendezvous_pb2.DESCRIPTOR.services_by_name["Rendezvous"]
_REPORT_SECONDS = 0.1


@dataclasses.dataclass(eq=False)
class _Rank:
    incarnation: str
    host_id: str
    # The IP address that its call came from, and its worker's port.
    address: Address


class RendezvousServer(abc.ABC):
    """Serves on one of the spec's ports from when it is made. Use it on the event loop."""

    def __init__(self, spec: RendezvousSpec, host: str, settings: Settings) -> None:
        self._spec, self._host = spec, host
        self._settings = settings
        self.interfaces = spec.interfaces(host, settings)
        self._server = self._bind()
        self.port = self._server.port
        self._server.mount(SERVICE, Meet=self._serve)
        # In a task of its own: a start that Ctrl-C cut short would keep the port for good.
        self._starting = loop.spawn(self._server.start())

    @abc.abstractmethod
    async def _meet(
        self, request: RendezvousRequest, context: channels.Context, sender: Identity
    ) -> None:
        """Answer a request whose rank and size are right."""

    async def _stop(self, grace: float | None) -> None:
        await asyncio.shield(self._starting)
        await self._server.stop(grace)

    def _bind(self) -> Listener:
        *earlier, last = self._spec.ports
        for port in earlier:
            with contextlib.suppress(UnavailableError):
                return self._listen(port)
        return self._listen(last)

    def _listen(self, port: int) -> Listener:
        me, settings = self._spec.server_identity(port), self._settings
        return Listener(me, self.interfaces, port, settings, settings.liveness_timeout)

    async def _serve(
        self, request: RendezvousRequest, context: channels.Context, sender: Identity
    ) -> None:
        size = self._spec.size
        if request.size != size:
            raise InvalidArgumentError(
                f"the job has {size} ranks according to rank 0, "
                f"and {request.size} according to rank {request.rank}"
            )
        if request.rank >= size or not (0 < request.port <= 65535 or request.HasField("job")):
            raise InvalidArgumentError(f"rank {request.rank} or its port is out of range")
        await self._meet(request, context, sender)

    @staticmethod
    def _origin(request: RendezvousRequest, context: channels.Context) -> Address:
        """Return the IP address that a call came from, with the port of its rank's worker."""
        origin = channels.origin(context)
        if origin.is_loopback and request.host_id != host_id():
            raise FailedPreconditionError(
                f"rank {request.rank} came from another host through a proxy, which hides its "
                "address: set RINGLEADER_CLUSTER to every rank's address"
            )
        return origin._replace(port=request.port)


class RendezvousService(RendezvousServer):
    """Starts a job, unless it hears that one is running and rank 0 has only been restarted."""

    def __init__(self, spec: RendezvousSpec, host: str, settings: Settings) -> None:
        self._ranks: dict[int, _Rank] = {}
        self._missing = set(range(spec.size))
        self._result: asyncio.Future[RendezvousReply] = asyncio.get_running_loop().create_future()
        super().__init__(spec, host, settings)

    async def stop(self) -> None:
        """Free the port, once every rank has read the addresses if there are any to read."""
        await self._stop(self._settings.liveness_timeout if self._result.done() else None)

    async def _meet(
        self, request: RendezvousRequest, context: channels.Context, sender: Identity
    ) -> None:
        if request.HasField("job"):
            await context.write(
                self._resume(RendezvousJob.decode(self._spec, self._host, request.job))
            )
            return
        if request.rank in self._ranks:
            # It may be a rank that is trying again, before we have seen its first call end.
            await asyncio.sleep(_REPORT_SECONDS)
        earlier = self._ranks.get(request.rank)
        if earlier and earlier.incarnation != sender.incarnation:
            raise AlreadyExistsError(
                f"another process, on {earlier.address.host}, has already come as "
                f"rank {request.rank}"
            )
        entry = _Rank(sender.incarnation, request.host_id, self._origin(request, context))
        self._ranks[request.rank] = entry
        self._missing.discard(request.rank)
        try:
            if not self._missing and not self._result.done():
                result = RendezvousReply(addresses=self._addresses(), cluster_id=random_id())
                self._result.set_result(result)
            await self._report_until_complete(context)
            if request.rank and self._result.result().moves:
                raise UnavailableError("rank 0 is joining the running job")
            await context.write(self._result.result())
            # Until the caller hangs up, which tells `stop` that the answer arrived.
            await asyncio.Future()
        finally:
            # A rank that goes early gives up its place, so that it can be restarted.
            if not self._result.done() and self._ranks.get(request.rank) is entry:
                del self._ranks[request.rank]
                self._missing.add(request.rank)

    def _resume(self, job: RendezvousJob) -> RendezvousReply:
        """Move a running job's first task here. Other restarted ranks must call again."""
        if self._result.done() or not (own := self._ranks.get(0)):
            raise UnavailableError("rank 0 is not waiting for a job")
        job.moves[job.cluster.tasks[0]] = job.next_move(0, own.address, own.host_id)
        self._result.set_result(job.encode())
        return self._result.result()

    async def _report_until_complete(self, context: channels.Context) -> None:
        reported: set[int] = set()
        while not self._result.done():
            if self._missing != reported:
                reported = set(self._missing)
                await context.write(RendezvousReply(missing=sorted(reported)))
            await asyncio.wait([self._result], timeout=_REPORT_SECONDS)

    def _addresses(self) -> list[str]:
        """Use only IP addresses that packets have shown to work: a name may mean 127.0.1.1."""
        entries = [self._ranks[rank] for rank in range(self._spec.size)]
        remote = [entry.address for entry in entries if entry.host_id != host_id()]
        here = own_ip_towards(remote[0], self._spec.host) if remote else self._spec.loopback
        return [
            str(entry.address._replace(host=here) if entry.host_id == host_id() else entry.address)
            for entry in entries
        ]
