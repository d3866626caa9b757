"""What `ringleader run --join` knows of the job that it joins, from asking that job's tasks."""

import asyncio
import random

from ringleader.cluster.config.environment import split_addresses
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import decode_spec, worlds
from ringleader.cluster.membership.announcer import ASK_SECONDS
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.server_def import ServerDef
from ringleader.collective.health import diagnosis
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.recorder_pb2 import Activity

_POLL_SECONDS = 1.0
# How many tasks to ask at a time. One might be the very task that has been left out.
_SAMPLE = 3


class JoinedJob:
    """Follows the job until it is closed. Its fields are replaced whole, so any thread may read."""

    def __init__(self, address: str, settings: Settings) -> None:
        self._client = ClusterClient(Identity(), settings)
        # Where the job's tasks are, as an ordered set.
        self.addresses = dict.fromkeys(split_addresses(address))
        # Once a task has answered: the cluster's id, and the addresses of each kind of task.
        self.server_def: ServerDef | None = None
        self.listed: list[str] = []
        self.unlisted: dict[str, str] = {}
        self._world: list[str] = []
        # The latest epoch that the last sample showed.
        self.epoch = 0
        # The caller's to set: the addresses of its own processes that the job has left out.
        self.ignored: set[str] = set()
        loop.run(self._is_running(ASK_SECONDS))
        self._end = loop.submit(self._wait_for_end())
        self._sampling = loop.submit(self._follow_epochs())

    @property
    def has_ended(self) -> bool:
        """Whether no task has answered for some time."""
        return self._end.done()

    def close(self) -> None:
        """Stop asking."""
        self._end.cancel()
        self._sampling.cancel()

    async def _wait_for_end(self) -> None:
        timeout, silences = self._client.settings.liveness_timeout, 0
        # More than one, since the job's ranks may all be restarting.
        while silences < 3:
            await asyncio.sleep(_POLL_SECONDS)
            is_silent = not await self._is_running(timeout) and self.server_def
            silences = silences + 1 if is_silent else 0

    async def _is_running(self, timeout: float) -> bool:
        """Ask one task after another, beginning with the last that answered."""
        for address in [each for each in self.addresses if each not in self.ignored]:
            reply = await self._client.ask(channels.Peer(address), timeout)
            if isinstance(reply, TaskDescription):
                self._learn(address, reply)
            if isinstance(reply, TaskDescription | Busy):
                return True
        return False

    def _learn(self, address: str, reply: TaskDescription) -> None:
        cluster = decode_spec(reply.cluster)
        self.listed = [cluster.address(t) for t in cluster.tasks if t not in reply.unlisted]
        self.unlisted = self.unlisted | dict(reply.unlisted)
        self._world = [*map(cluster.address, worlds(cluster)[0]), *reply.unlisted.values()]
        known = [address, *self.addresses, *self.listed, *reply.unlisted.values()]
        self.addresses = dict.fromkeys(known)
        self.server_def = ServerDef({"worker": [address]}, cluster_id=reply.cluster_id)

    async def _follow_epochs(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS / 2)
            world = [each for each in self._world if each not in self.ignored]
            sample = random.sample(world, min(_SAMPLE, len(world)))
            reports = await diagnosis.inspect(self._client, map(channels.Peer, sample), ASK_SECONDS)
            epochs = [rank.epoch for r in reports if isinstance(r, Activity) for rank in r.ranks]
            self.epoch = max(epochs, default=self.epoch)
