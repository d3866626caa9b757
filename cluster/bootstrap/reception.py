"""Rank 0's side of a meeting: it collects every rank's address, and tells them all."""

import asyncio
import contextlib
import dataclasses

from ringleader.cluster.bootstrap.meeting import Meeting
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
from ringleader.proto.rendezvous_pb2 import Arrival, Attendance

SERVICE = rendezvous_pb2.DESCRIPTOR.services_by_name["Rendezvous"]
_REPORT_SECONDS = 0.1


@dataclasses.dataclass(eq=False)
class _Guest:
    incarnation: str
    host_id: str
    # The IP address that its call came from, and its worker's port.
    address: Address


class Reception:
    """Serves on one of the meeting's ports from when it is made. Use it on the event loop."""

    def __init__(self, meeting: Meeting, host: str, settings: Settings) -> None:
        self._meeting = meeting
        self._settings = settings
        self._guests: dict[int, _Guest] = {}
        self._absent = set(range(meeting.size))
        self._outcome: asyncio.Future[Attendance] = asyncio.get_running_loop().create_future()
        self.interfaces = meeting.interfaces(host, settings)
        self._server = self._bind()
        self.port = self._server.port
        self._server.mount(SERVICE, Meet=self._meet)
        # In a task of its own: a start that Ctrl-C cut short would keep the port for good.
        self._starting = loop.spawn(self._server.start())

    async def stop(self) -> None:
        """Free the port, once every rank has read the addresses if there are any to read."""
        await self._starting
        await self._server.stop(self._settings.liveness_timeout if self._outcome.done() else None)

    def _bind(self) -> Listener:
        *earlier, last = self._meeting.ports
        for port in earlier:
            with contextlib.suppress(UnavailableError):
                return self._listen(port)
        return self._listen(last)

    def _listen(self, port: int) -> Listener:
        me, settings = self._meeting.reception_at(port), self._settings
        return Listener(me, self.interfaces, port, settings, settings.liveness_timeout)

    async def _meet(self, arrival: Arrival, context: channels.Context, sender: Identity) -> None:
        if arrival.rank in self._guests:
            # It may be a rank that is trying again, ahead of the news that it hung up.
            await asyncio.sleep(_REPORT_SECONDS)
        self._check(arrival, sender)
        origin = channels.origin(context)
        if origin.is_loopback and arrival.host_id != host_id():
            raise FailedPreconditionError(
                f"rank {arrival.rank} came from another host through a proxy, which hides its "
                "address: set RINGLEADER_CLUSTER to every rank's address"
            )
        guest = _Guest(sender.incarnation, arrival.host_id, origin._replace(port=arrival.port))
        self._guests[arrival.rank] = guest
        self._absent.discard(arrival.rank)
        try:
            if not self._absent and not self._outcome.done():
                outcome = Attendance(addresses=self._addresses(), cluster_id=random_id())
                self._outcome.set_result(outcome)
            await self._report_until_complete(context)
            await context.write(self._outcome.result())
            # Until the caller hangs up, which tells `stop` that the answer arrived.
            await asyncio.Future()
        finally:
            # A rank that goes early gives up its place, so that it can be restarted.
            if not self._outcome.done() and self._guests.get(arrival.rank) is guest:
                del self._guests[arrival.rank]
                self._absent.add(arrival.rank)

    def _check(self, arrival: Arrival, sender: Identity) -> None:
        size = self._meeting.size
        if arrival.size != size:
            raise InvalidArgumentError(
                f"the job has {size} ranks according to rank 0, "
                f"and {arrival.size} according to rank {arrival.rank}"
            )
        if arrival.rank >= size or not 0 < arrival.port <= 65535:
            raise InvalidArgumentError(f"rank {arrival.rank} or its port is out of range")
        earlier = self._guests.get(arrival.rank)
        if earlier and earlier.incarnation != sender.incarnation:
            raise AlreadyExistsError(
                f"another process, on {earlier.address.host}, has already come as "
                f"rank {arrival.rank}"
            )

    async def _report_until_complete(self, context: channels.Context) -> None:
        reported: set[int] = set()
        while not self._outcome.done():
            if self._absent != reported:
                reported = set(self._absent)
                await context.write(Attendance(missing=sorted(reported)))
            await asyncio.wait([self._outcome], timeout=_REPORT_SECONDS)

    def _addresses(self) -> list[str]:
        """Use only IP addresses that packets have shown to work: a name may mean 127.0.1.1."""
        guests = [self._guests[rank] for rank in range(self._meeting.size)]
        remote = [guest.address for guest in guests if guest.host_id != host_id()]
        here = own_ip_towards(remote[0], self._meeting.host) if remote else self._meeting.loopback
        return [
            str(guest.address._replace(host=here) if guest.host_id == host_id() else guest.address)
            for guest in guests
        ]
