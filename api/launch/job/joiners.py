"""`ringleader run --join`: processes that join, each by itself, a job that is already running."""

import asyncio
import signal

from ringleader.cluster.config.environment import split_addresses
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import decode_spec
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.server_def import ServerDef
from ringleader.launch.job import addressing
from ringleader.launch.job.ranks import RankProcesses
from ringleader.launch.job.restarts import Restarts
from ringleader.launch.job.supervisor import Supervisor
from ringleader.launch.processes import root_cause
from ringleader.proto.cluster_pb2 import TaskDescription

_POLL_SECONDS = 1.0
_LEFT_AFTER_SIGTERM = 128 + signal.SIGTERM


class Joiners:
    """It follows the job too, so that no process waits to join one that has ended."""

    def __init__(
        self,
        children: RankProcesses,
        count: int,
        address: str,
        settings: Settings,
        restarts: Restarts,
    ) -> None:
        self._children, self._count, self._restarts = children, count, restarts
        self._address = address
        self._client = ClusterClient(Identity(), settings)
        # Where the job's tasks are, as an ordered set, and its cluster id once one has answered.
        self._addresses = dict.fromkeys(split_addresses(address))
        self._server_def: ServerDef | None = None
        # One for each process, since we do not know what task it will be.
        self._supervisors: dict[int, Supervisor] = {}
        loop.run(self._is_job_running(_POLL_SECONDS))
        self._job_end = loop.submit(self._wait_for_end())

    def run(self) -> int:
        """Return the first failure that no restart has made good, or else 0."""
        children, statuses = self._children, dict[int, int]()
        for index in range(self._count):
            self._start(index, self._address)
        while children.running or self._restarts.pending:
            statuses |= (ended := children.watch())
            if children.stop_signal:
                break
            if self._job_end.done() or any(s.has_job_failed for s in self._supervisors.values()):
                self._kill_those_not_let_in()
                break
            self._restart([index for index, status in ended.items() if status])
        while children.running:
            statuses |= children.watch()
        has_succeeded = 0 in statuses.values()
        return root_cause(
            s for s in statuses.values() if not (has_succeeded and s == _LEFT_AFTER_SIGTERM)
        )

    def close(self) -> None:
        """Stop following the job."""
        self._job_end.cancel()
        for supervisor in self._supervisors.values():
            supervisor.close()

    def _kill_those_not_let_in(self) -> None:
        for index, supervisor in self._supervisors.items():
            if index in self._children.running and not supervisor.unlisted:
                self._children.say(f"killing rank {index}: the job ended before it was let in")
                self._children.kill(index)

    def _restart(self, failed: list[int]) -> None:
        for index in failed:
            if self._restarts.are_left:
                self._children.say(self._restarts.schedule(index, f"rank {index}"))
        for index in self._restarts.take_due():
            # The task that we were given may have gone since.
            self._start(index, ",".join(self._addresses))

    def _start(self, index: int, address: str) -> None:
        info = ""
        if self._server_def:
            if index in self._supervisors:
                self._supervisors[index].close()
            self._supervisors[index] = Supervisor(self._server_def, 0, elects=False)
            info = self._supervisors[index].info.encode()
        settings, restarts = self._client.settings, self._restarts.counts[index]
        self._children.start(
            index,
            addressing.joiner_environment(address, settings, index, self._count, restarts, info),
        )

    async def _wait_for_end(self) -> None:
        timeout, silences = self._client.settings.liveness_timeout, 0
        # More than one, since the job's ranks may all be restarting.
        while silences < 3:
            await asyncio.sleep(_POLL_SECONDS)
            is_silent = not await self._is_job_running(timeout) and self._server_def
            silences = silences + 1 if is_silent else 0

    async def _is_job_running(self, timeout: float) -> bool:
        """Ask one task after another, beginning with the last that answered."""
        for address in self._addresses:
            reply = await self._client.ask(channels.Peer(address), timeout)
            if isinstance(reply, TaskDescription):
                cluster = decode_spec(reply.cluster)
                known = [address, *self._addresses, *map(cluster.address, cluster.tasks)]
                self._addresses = dict.fromkeys([*known, *reply.unlisted.values()])
                self._server_def = ServerDef({"worker": [address]}, cluster_id=reply.cluster_id)
            if isinstance(reply, TaskDescription | Busy):
                return True
        return False
