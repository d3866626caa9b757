"""What the launchers of a job on several hosts tell each other.

Each pair has one stream, which the earlier host opens. So the first host listens on nothing, and
its spare port is left for the program. No launcher depends on another: each decides from what it
has heard.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.rpc.listener import Listener
from ringleader.core.deadline import Deadline
from ringleader.core.errors import PermissionDeniedError
from ringleader.launch.job.addressing import JobAddresses
from ringleader.launch.job.supervisor import RankProcess
from ringleader.proto import supervisor_pb2
from ringleader.proto.supervisor_pb2 import HostReport

_SERVICE = supervisor_pb2.DESCRIPTOR.services_by_name["Launcher"]
# How long a host that has no stream may take to open one. It is twice the longest backoff.
_CONNECT_SECONDS = 2.0
_FIELDS = [field.name for field in HostReport.RankProcess.DESCRIPTOR.fields]


class _Host:
    """Another launcher."""

    def __init__(self, index: int) -> None:
        self.name = f"launcher-{index}"
        self.report = HostReport()
        self.processes: list[RankProcess] = []
        self.streams = 0
        self.reconnect = Deadline(0)

    @property
    def status(self) -> int | None:
        return self.report.status if self.report.HasField("status") else None

    @property
    def is_running(self) -> bool:
        return self.status is None and (self.streams > 0 or not self.reconnect.expired)

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        self.streams += 1
        try:
            yield
        finally:
            self.reconnect = Deadline(_CONNECT_SECONDS)
            self.streams -= 1


class Hosts:
    """This launcher's view of the others, if there are any. Use it on the main thread."""

    def __init__(self, job: JobAddresses, index: int, *, is_elastic: bool) -> None:
        self._addresses, self._index, self._is_elastic = job.hosts, index, is_elastic
        self._hosts = {i: _Host(i) for i in range(len(job.hosts)) if i != index}
        self._me = Identity(job.server_def.cluster_id, _Host(index).name, random_id())
        self._report = HostReport(incarnation=self._me.incarnation)
        self._changed = asyncio.Event()
        self._listener: Listener | None = None
        if self._hosts:
            loop.run(self._start(Settings.resolve()))

    @property
    def processes(self) -> list[RankProcess]:
        """The other hosts' processes."""
        found = []
        for host in self._hosts.values():
            is_missing = not host.is_running
            for process in host.processes:
                process.is_missing = is_missing and process.status is None
                found.append(process)
        return found

    @property
    def has_any_failed(self) -> bool:
        """Whether another launcher has given the job up."""
        return any(host.status for host in self._hosts.values())

    @property
    def is_any_awaited(self) -> bool:
        """Whether a launcher that is alive has yet to send its status, or to read ours."""
        return any(host.is_running or host.streams for host in self._hosts.values())

    def statuses(self, own: int) -> dict[int, int]:
        """Return the status of each host that has sent one, in order, with this one's."""
        sent = {i: host.status for i, host in self._hosts.items() if host.status is not None}
        return dict(sorted((sent | {self._index: own}).items()))

    def publish(self, processes: Iterable[RankProcess]) -> None:
        """Say how this host's processes are."""
        if self._hosts:
            records = [{name: getattr(each, name) for name in _FIELDS} for each in processes]
            self._send(HostReport(incarnation=self._me.incarnation, processes=records))

    def conclude(self, status: int) -> None:
        """Send this host's last report."""
        for host in self._hosts.values():
            # The ranks may have ended before the launchers could meet.
            if not host.report.incarnation:
                host.reconnect = Deadline(_CONNECT_SECONDS)
        if self._hosts:
            processes = self._report.processes
            self._send(
                HostReport(incarnation=self._me.incarnation, processes=processes, status=status)
            )

    def close(self) -> None:
        """End every stream."""
        if self._hosts:
            loop.run(self._stop())

    def _send(self, report: HostReport) -> None:
        if report != self._report:
            self._report = report
            loop.call_soon(self._notify)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _start(self, settings: Settings) -> None:
        if self._index:
            own, timeout = self._addresses[self._index], settings.liveness_timeout
            self._listener = Listener(self._me, own.interfaces(), own.port, settings, timeout)
            self._listener.mount(_SERVICE, Exchange=self._serve)
            await self._listener.start()
        later = range(self._index + 1, len(self._addresses))
        self._dialling = [loop.spawn(self._dial(index, settings)) for index in later]

    async def _stop(self) -> None:
        await loop.cancel(*self._dialling)
        if self._listener:
            # A stream whose handler has returned may still hold our status.
            await self._listener.stop(None if self.is_any_awaited else _CONNECT_SECONDS)

    def _expected(self, host: _Host) -> Identity:
        """Only a running elastic job takes a launcher back. Otherwise a new one has a new job."""
        takes_any = self._is_elastic and not self._report.HasField("status")
        return Identity(
            self._me.cluster_id, host.name, "" if takes_any else host.report.incarnation
        )

    async def _dial(self, index: int, settings: Settings) -> None:
        host, backoff = self._hosts[index], Backoff()
        while host.status is None or not self._report.HasField("status"):
            peer = channels.Peer(str(self._addresses[index]), self._expected(host))
            async with channels.Channel(peer, self._me, settings) as channel:
                call = channel.call(_SERVICE.methods_by_name["Exchange"])
                await self._exchange(host, call, is_server=False)
            await asyncio.sleep(backoff.pause)

    async def _serve(self, _: Any, context: channels.Context, sender: Identity) -> None:
        host = next((h for h in self._hosts.values() if self._expected(h).admits(sender)), None)
        if host is None:
            raise PermissionDeniedError("the caller is not one of this job's launchers")
        await self._exchange(host, context, is_server=True)

    async def _exchange(self, host: _Host, stream: Any, *, is_server: bool) -> None:
        """The server ends the call once it has both statuses, which tells the client as much."""
        with contextlib.ExitStack() as after, contextlib.suppress(*channels.STREAM_ERRORS):
            writing = loop.spawn(self._write(stream))
            after.callback(writing.cancel)
            if not isinstance(report := await stream.read(), HostReport):
                return
            after.enter_context(host.connected())
            while isinstance(report, HostReport):
                host.processes, host.report = [*map(_decode, report.processes)], report
                if is_server and host.status is not None:
                    await writing
                    return
                report = await stream.read()

    async def _write(self, stream: Any) -> None:
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while True:
                changed, report = self._changed, self._report
                await stream.write(report)
                if report.HasField("status"):
                    return
                await changed.wait()


def _decode(message: HostReport.RankProcess) -> RankProcess:
    fields = {field.name: value for field, value in message.ListFields()}
    return RankProcess(**{"rank": 0, **fields})
