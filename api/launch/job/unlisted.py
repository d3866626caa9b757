"""What a launcher does for the ranks that have joined its job from outside the ServerDef.

They count towards `--min-size`. They cannot lead, so when the launcher that names the leader has
no rank left, it takes rank 0's address and leads them itself.
"""

import asyncio
import concurrent.futures
import os

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.election import supervision
from ringleader.cluster.membership.announcer import ASK_SECONDS
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.launch.job.addressing import JobAddresses
from ringleader.launch.job.supervisor import Supervisor
from ringleader.proto.cluster_pb2 import TaskDescription

_POLL_SECONDS = 0.25


class UnlistedRanks:
    """Use it on the main thread."""

    def __init__(self, job: JobAddresses, supervisor: Supervisor) -> None:
        self._job, self._supervisor = job, supervisor
        self._server_def = job.server_def
        self._client = ClusterClient(Identity(), Settings.resolve(token=job.token))
        self._addresses: dict[str, str] = {}
        self._needed = 0
        self._counting: concurrent.futures.Future[bool] | None = None
        self._control_plane: ControlPlane | None = None

    @property
    def status(self) -> int | None:
        """The job's status, if they have ended it under this launcher's lead."""
        heard = self._supervisor.unlisted.copy().values()
        if any(each.has_job_failed for each in heard):
            return 1
        return 0 if any(each.closed and not each.is_unfinished for each in heard) else None

    def are_fewer_than(self, needed: int) -> bool:
        """Whether fewer than so many are known to be alive. Call it again until it has counted."""
        if needed != self._needed:
            if self._counting:
                self._counting.cancel()
            self._needed = needed
            self._counting = loop.submit(self._wait_until_fewer(needed)) if needed else None
        return bool(self._counting and self._counting.done() and self._counting.result())

    def lead(self) -> None:
        """Stand in for rank 0, which has gone for good, if there is anybody to lead."""
        if self._supervisor.has_had_joiners and not self._control_plane:
            # A control plane finds its elector as a rank's does.
            os.environ[supervision.VARIABLE] = self._supervisor.info.encode()
            self._control_plane = loop.run(self._start_control_plane())

    def close(self) -> None:
        """Stop counting and leading."""
        self.are_fewer_than(0)
        if self._control_plane:
            loop.run(self._control_plane.stop())

    async def _start_control_plane(self) -> ControlPlane:
        control_plane = ControlPlane(self._server_def, self._client.settings, None)
        self._supervisor.mount(control_plane.listener)
        await control_plane.start()
        return control_plane

    async def _wait_until_fewer(self, needed: int) -> bool:
        # Twice, since calls that were under way when the launcher was suspended all time out.
        while await self._count() >= needed or await self._count() >= needed:
            await asyncio.sleep(_POLL_SECONDS)
        return True

    async def _count(self) -> int:
        for membership in self._supervisor.memberships:
            self._addresses.update(membership.unlisted)
        listed = map(channels.Peer, self._job.addresses)
        for reply in await self._client.ask_all(listed, ASK_SECONDS):
            if isinstance(reply, TaskDescription):
                self._addresses.update(reply.unlisted)
        peers = [channels.Peer(at, Identity(task=task)) for task, at in self._addresses.items()]
        replies = await self._client.ask_all(peers, self._client.settings.liveness_timeout)
        return sum(isinstance(reply, TaskDescription | Busy) for reply in replies)
