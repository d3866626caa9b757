"""One task's part in leading: it picks the elector, and forms groups while it is elected."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from ringleader.cluster.config.spec import worlds
from ringleader.cluster.election import supervision, vote_service
from ringleader.cluster.election.elector import LeaderElector
from ringleader.cluster.election.lease import LEASE, LeaseElector
from ringleader.cluster.election.lease_store import LeaseStore
from ringleader.cluster.election.vote import Timing
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.announcer import ASK_SECONDS
from ringleader.cluster.membership.directory import Directory
from ringleader.cluster.membership.leader_service import LeaderService
from ringleader.cluster.membership.lease_voter import LeaseVoter
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.cluster_client import ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.rpc.listener import Listener
from ringleader.cluster.server_def import ServerDef
from ringleader.core.errors import PermissionDeniedError, RingleaderError, UnavailableError
from ringleader.proto import cluster_pb2

_log = logging.getLogger(__name__)


class Leadership:
    """Call `stand`, or give it an `elector` that only follows. Use it on the event loop."""

    elector: LeaderElector

    def __init__(
        self,
        server_def: ServerDef,
        directory: Directory,
        client: ClusterClient,
        launcher: supervision.SupervisorInfo | None,
    ) -> None:
        self.service: LeaderService | None = None
        self._server_def = server_def
        self._directory = directory
        self._client = client
        self._launcher = launcher
        self._logged_leader: str | None = None

    def stand(self, lease: LeaseStore | None, listener: Listener) -> None:
        """Stand for election: through the Lease, or else the launcher, or else by vote."""
        me, server_def, changed = self._client.me, self._server_def, self._on_change
        timing = Timing.among(len(server_def.cluster.tasks))
        if lease:
            preferred = server_def.group_leader == me.task
            self.elector = LeaseElector(lease, me, timing, preferred, changed)
        elif self._launcher and self._launcher.elects:
            self.elector = supervision.LauncherElector(me.task, timing, self._connect, changed)
        else:
            timeout = self._client.settings.liveness_timeout
            self.elector = vote_service.VoteElector(server_def, timeout, self._connect, changed)
            listener.mount(vote_service.SERVICE, RequestVote=self.elector.serve)

    async def on_announce(self, request: Any, context: channels.Context, sender: Identity) -> Any:
        """Serve `Cluster.Announce`."""
        if not sender.task:
            raise PermissionDeniedError("only a task may announce itself")
        if self.service and sender.task not in self.service.state.reports:
            # Only now can the caller be told that its address or its certificate will not do.
            peer, client = channels.Peer(request.address, sender), self._client
            reply = await client.explain(peer, await client.ask(peer, ASK_SECONDS))
            if isinstance(reply, RingleaderError):
                raise reply.reworded(f"the leader cannot call {reply}")
        if not self.service:
            raise UnavailableError("it no longer leads")
        self.service.on_announce(sender.task, request.address)
        return cluster_pb2.AnnounceReply()

    def _on_change(self) -> None:
        me, leader = self._client.me.task, self.elector.leader
        if leader != self._logged_leader:
            self._logged_leader = leader
            _log.info("%s: the leader of term %d is %s", me, self.elector.term, leader or "gone")
        if self.service and not self.service.check_term():
            self.service = None
        if not self.service and self.elector.is_elected:
            tasks = worlds(self._server_def.cluster)
            self.service = LeaderService(me, tasks, self.elector, self._watch)
        self._directory.leader = self.service.state if self.service else None

    def _connect(self, task: str) -> channels.Channel:
        me, settings = self._client.me, self._client.settings
        if (launcher := self._launcher) and task == supervision.LAUNCHER:
            return channels.Channel(launcher.peer, me, launcher.settings(settings))
        return channels.Channel(self._directory.peer(task), me, settings)

    @contextlib.asynccontextmanager
    async def _watch(self, task: str) -> AsyncIterator[Any]:
        if isinstance(self.elector, LeaseElector) and task == LEASE:
            yield LeaseVoter(self.elector)
        else:
            async with self._connect(task) as channel:
                yield channel.call(wire.SERVICE.methods_by_name["Watch"])
