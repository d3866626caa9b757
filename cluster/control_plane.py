"""One task's presence in its cluster: its gRPC server, its vote, and its way to the others."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import encode_spec, teams
from ringleader.cluster.election import supervision, vote_service
from ringleader.cluster.election.elector import Arbiter
from ringleader.cluster.election.lease import LEASE, LeaseHolder
from ringleader.cluster.election.lease_store import LeaseStore
from ringleader.cluster.election.vote import Timing
from ringleader.cluster.membership import messages
from ringleader.cluster.membership.convener import Convener
from ringleader.cluster.membership.lease_voter import Ballot
from ringleader.cluster.membership.member_service import MemberService
from ringleader.cluster.membership.records import Roster
from ringleader.cluster.membership.standing import Seat
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.cluster_client import (
    DIAGNOSIS_TIMEOUT,
    Busy,
    ClusterClient,
    Refused,
    unreachable,
)
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.rpc.listener import Listener
from ringleader.cluster.server_def import ServerDef
from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError, UnavailableError
from ringleader.proto import cluster_pb2
from ringleader.proto.cluster_pb2 import Description
from ringleader.proto.supervisor_pb2 import Entry

_PROBE_TIMEOUT = 1.0

_log = logging.getLogger(__name__)


class ControlPlane:
    """Binds the task's port when made. Mount services, then `start`. Use it on the event loop."""

    def __init__(self, server_def: ServerDef, settings: Settings, lease: LeaseStore | None) -> None:
        self.server_def = server_def
        self.settings = settings
        self.identity = Identity(server_def.cluster_id, server_def.task, random_id())
        # Functions that fill in what higher layers know for this task's description.
        self.describers: list[Callable[[Description], None]] = []
        self.cluster_client = ClusterClient(self.identity, settings)
        self.member_service = MemberService(self.identity, server_def.cluster.tasks)
        self._launcher = supervision.Supervision.over(server_def)
        self._lease = lease
        self._convener: Convener | None = None
        self._announced: str | None = None

        written = Address.parse(server_def.cluster.address(server_def.task))
        if not (written.is_loopback or settings.may_face_network):
            raise FailedPreconditionError(
                f"{written} is open to the network, and there is no token: set RINGLEADER_TOKEN "
                "on every task, use mutual TLS, or give --insecure or RINGLEADER_INSECURE=1"
            )
        self.interfaces = written.interfaces()
        # Tasks judge each other on connections that they dial, so a server need judge only clients.
        port, patience = server_def.port or written.port, settings.client_timeout
        self.listener = Listener(self.identity, self.interfaces, port, settings, patience)
        self.address = Address(written.host, self.listener.port)

    async def start(self) -> None:
        """Answer calls, and join the election."""
        self._arbiter = self._choose_arbiter()
        self.listener.mount(
            cluster_pb2.DESCRIPTOR.services_by_name["Cluster"], Describe=self._describe
        )
        self.listener.mount(messages.SERVICE, Watch=self.member_service.watch)
        await self.listener.start()

    async def resign(self) -> None:
        """Hand the lead over if we have it, and seek it no more."""
        await self._arbiter.resign()

    async def stop(self) -> None:
        """End every call and free the port."""
        await self._arbiter.close()
        await self.listener.stop()
        await self.member_service.close()
        if self._convener:
            await self._convener.close()

    def peer(self, task: str, incarnation: str = "") -> channels.Peer:
        """Return where a task of the cluster is, and who it must be."""
        who = Identity(self.identity.cluster_id, task, incarnation)
        if task == self.identity.task:
            # Our own name may be a Service's, which need not lead back here.
            return channels.Peer(self._own_address(), who, certified_host=self.address.host)
        return channels.Peer(self.server_def.cluster.address(task), who)

    def describe(self) -> Description:
        """Say who this task is, whom it follows and what it holds."""
        description = Description(
            task=self.identity.task,
            incarnation=self.identity.incarnation,
            cluster_id=self.identity.cluster_id,
            cluster=encode_spec(self.server_def.cluster),
            cpu_count=self.server_def.cpu_count,
            leader=self._arbiter.leader,
            term=self._arbiter.term,
            vacancy="" if self._arbiter.leader else self._arbiter.vacancy,
            holdups=self._convener.registrar.holdups if self._convener else {},
        )
        for describe in self.describers:
            describe(description)
        return description

    async def find_leader(self, deadline: Deadline) -> str:
        """Return the leader, waiting for an election if need be."""
        if description := await self._ask_leader():
            return description.task
        peers = [self.peer(task) for task in self.server_def.cluster.tasks]
        return await self.cluster_client.find_leader(peers, deadline)

    async def join(
        self, seat: Seat, min_size: int, lost: Iterable[str], deadline: Deadline
    ) -> Roster:
        """Have the leader put a seat in its next group. A `min_size` of 0 is for `init`.

        `lost` are the tasks that broke its last group.
        """
        if self._launcher and min_size:
            min_size = max(min_size, self._launcher.min_size)
        if seat.lineage and not min_size:
            await self._tell_launcher(Entry())
        self.member_service.doubt(set(lost) - {self.identity.task}, self._is_silent)
        applying = asyncio.create_task(self.member_service.apply(seat, min_size))
        try:
            await asyncio.wait([applying], timeout=deadline.remaining)
            # Asked while we still apply, since the leader explains only an applicant's wait.
            holdup = "" if applying.done() else await self._explain_holdup()
            if not applying.done():
                raise DeadlineExceededError(f"no group after {deadline}: {holdup}")
        finally:
            applying.cancel()
        roster = applying.result()
        await self._tell_launcher(Entry(lineage=roster.lineage, epoch=roster.epoch))
        return roster

    async def leave(self, seat: Seat) -> None:
        """Give a seat up for good."""
        self.member_service.leave(seat)
        await self._tell_launcher(Entry(closed=True))

    async def _tell_launcher(self, entry: Entry) -> None:
        if launcher := self._launcher:
            caller = ClusterClient(self.identity, launcher.settings(self.settings))
            method = supervision.SERVICE.methods_by_name["Enter"]
            await caller.query(launcher.peer, method, entry, self.settings.liveness_timeout)

    def _choose_arbiter(self) -> Arbiter:
        timing = Timing.among(len(self.server_def.cluster.tasks))
        if self._lease:
            preferred = self.server_def.group_leader == self.identity.task
            return LeaseHolder(self._lease, self.identity, timing, preferred, self._review_lead)
        if self._launcher and self._launcher.arbitrates:
            return supervision.Appointee(timing, self._connect, self._review_lead)
        vote = vote_service.Elector(self.server_def, self._connect, self._review_lead)
        self.listener.mount(vote_service.SERVICE, Canvass=vote.canvass)
        return vote

    def _review_lead(self) -> None:
        me, leader = self.identity.task, self._arbiter.leader
        if leader != self._announced:
            self._announced = leader
            _log.info("%s: the leader of term %d is %s", me, self._arbiter.term, leader or "gone")
        if self._convener and not self._convener.review():
            self._convener = None
        if leader == me and not self._convener:
            everyone = teams(self.server_def.cluster)
            self._convener = Convener(me, everyone, self._arbiter, self._watch)

    async def _ask_leader(self) -> Description | None:
        if hint := self._arbiter.leader:
            reply = await self.cluster_client.ask(self.peer(hint), DIAGNOSIS_TIMEOUT)
            if isinstance(reply, Description) and reply.leader == hint:
                return reply
        return None

    async def _explain_holdup(self) -> str:
        tasks = self.server_def.cluster.tasks
        holdup = f"there is no leader: {self._arbiter.vacancy}"
        if leader := await self._ask_leader():
            unheard = f"the leader, {leader.task}, has not heard from this task"
            holdup = leader.holdups.get(self.identity.task, unheard)
            named = set(re.findall(r"/job:\S+/task:[0-9]+", holdup))
            tasks = [task for task in tasks if task in named]
        peers = [self.peer(task) for task in tasks]
        replies = await self.cluster_client.ask_all(peers, DIAGNOSIS_TIMEOUT)
        return holdup + unreachable(
            await asyncio.gather(*map(self.cluster_client.explain, peers, replies))
        )

    async def _is_silent(self, task: str) -> bool:
        """Whether an attempt to connect got no reply of any kind, not even a refusal."""
        pace = Deadline(_PROBE_TIMEOUT)
        reply = await self.cluster_client.ask(self.peer(task), pace.timeout)
        silent = isinstance(reply, UnavailableError) and not isinstance(reply, Busy | Refused)
        await asyncio.sleep(pace.remaining if silent else 0)
        return silent

    def _connect(self, task: str) -> channels.Channel:
        if (launcher := self._launcher) and task == supervision.LAUNCHER:
            return channels.Channel(launcher.peer, self.identity, launcher.settings(self.settings))
        return channels.Channel(self.peer(task), self.identity, self.settings)

    @contextlib.asynccontextmanager
    async def _watch(self, task: str) -> AsyncIterator[Any]:
        if isinstance(self._arbiter, LeaseHolder) and task == LEASE:
            yield Ballot(self._arbiter)
        else:
            async with self._connect(task) as channel:
                yield channel.call(messages.SERVICE.methods_by_name["Watch"])

    def _own_address(self) -> str:
        host = self.interfaces[0]
        return str(Address("127.0.0.1" if host in ("::", "0.0.0.0") else host, self.address.port))

    async def _describe(self, request: Any, context: channels.Context, sender: Identity) -> Any:
        return self.describe()
