"""One task's control plane: its gRPC server, and what the layers above may ask of the cluster."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from typing import Any

from ringleader.cluster.bootstrap import rendezvous
from ringleader.cluster.config import moves
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import encode_spec
from ringleader.cluster.election import supervision
from ringleader.cluster.election.elector import LeaderElector
from ringleader.cluster.election.lease_store import LeaseStore
from ringleader.cluster.leadership import Leadership
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.announcer import ASK_SECONDS, Announcer
from ringleader.cluster.membership.directory import Directory
from ringleader.cluster.membership.member import Slot
from ringleader.cluster.membership.member_service import MemberService
from ringleader.cluster.membership.messages import IN_INIT, Membership
from ringleader.cluster.membership.probes import Probes
from ringleader.cluster.membership.restarts import Restarts
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import DIAGNOSIS_TIMEOUT, ClusterClient, unreachable
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.rpc.listener import Listener
from ringleader.cluster.server_def import ServerDef, listed_tasks
from ringleader.core.deadline import Deadline
from ringleader.core.device_name import task_name
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError
from ringleader.proto import cluster_pb2
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.supervisor_pb2 import EnterRequest

_MAX_BLOCKERS = 8


class ControlPlane:
    """Binds the task's port when made. Mount services, then `start`. Use it on the event loop."""

    def __init__(self, server_def: ServerDef, settings: Settings, lease: LeaseStore | None) -> None:
        self.server_def = server_def
        self.settings = settings
        self.identity = Identity(server_def.cluster_id, server_def.task, random_id())
        # Functions that fill in what higher layers know for this task's description.
        self.describers: list[Callable[[TaskDescription], None]] = []
        self.cluster_client = ClusterClient(self.identity, settings)
        self._listed = listed_tasks(server_def)
        self.member_service = MemberService(self.identity, self._listed.tasks)
        self._launcher = supervision.SupervisorInfo.find(server_def)
        self._lease = lease

        written = Address.parse(server_def.cluster.address(server_def.task))
        if not (written.is_loopback or settings.may_face_network):
            raise FailedPreconditionError(
                f"{written} is open to the network, and there is no token: set RINGLEADER_TOKEN "
                "on every task, use mutual TLS, or give --insecure or RINGLEADER_INSECURE=1"
            )
        self.interfaces = written.interfaces()
        # Tasks time each other out on connections that they dial, so this timeout is for clients.
        port, timeout = server_def.port or written.port, settings.client_timeout
        self.listener = Listener(self.identity, self.interfaces, port, settings, timeout)
        self.address = Address(written.host, self.listener.port)
        directory = self._directory = Directory(
            self.identity, self.address, self.interfaces[0], self._listed, self.member_service.state
        )
        self.peer, self.peers = directory.peer, directory.peers
        self._leadership = Leadership(server_def, directory, self.cluster_client, self._launcher)
        self._probes = Probes(directory, self.cluster_client, self.member_service)
        self._announcer = None
        if not directory.is_listed(server_def.task):
            self._announcer = Announcer(
                str(written),
                self._listed,
                self.cluster_client,
                self.peer,
                self.member_service.learn,
            )
        self._restarts: Restarts | None = None

    async def start(self) -> None:
        """Answer calls, and join the election."""
        if self._announcer:
            self._leadership.elector = self._announcer.follower
        else:
            self._leadership.stand(self._lease, self.listener)
        if job := rendezvous.job_of(self.identity.cluster_id, self.server_def.task_index):
            self._restarts = Restarts(
                job, self.member_service, self.cluster_client, self.peer, self.resign
            )
        self.listener.mount(
            cluster_pb2.DESCRIPTOR.services_by_name["Cluster"],
            Describe=self._describe,
            Announce=self._leadership.on_announce,
        )
        self.listener.mount(wire.SERVICE, Watch=self.member_service.watch)
        await self.listener.start()

    async def resign(self) -> None:
        """Hand the lead over if we have it, and seek it no more."""
        await self._elector.resign()

    async def stop(self) -> None:
        """End every call and free the port."""
        if self._restarts:
            await self._restarts.close()
        await self._elector.close()
        await self.listener.stop()
        await self._probes.close()
        if self._leadership.service:
            await self._leadership.service.close()

    def describe(self) -> TaskDescription:
        """Say who this task is, whom it follows and what it holds."""
        moved = self.member_service.state.moves
        description = TaskDescription(
            task=self.identity.task,
            incarnation=self.identity.incarnation,
            cluster_id=self.identity.cluster_id,
            cluster=encode_spec(self.server_def.cluster),
            moves=moves.encode(moved),
            cpu_count=self.server_def.cpu_count,
            unlisted=self._directory.unlisted(),
            leader=self._elector.leader,
            term=self._elector.term,
            no_leader_reason="" if self._elector.leader else self._elector.no_leader_reason,
        )
        for job in description.cluster.job if moved else ():
            for index in list(job.tasks):
                if move := moved.get(task_name(job.name, index)):
                    job.tasks[index] = move.address
        for describe in self.describers:
            describe(description)
        return description

    async def find_leader(self, deadline: Deadline) -> str:
        """Return the leader, waiting for an election if need be."""
        if description := await self._ask_leader():
            return description.task
        peers = [self.peer(task) for task in self._listed.tasks]
        return await self.cluster_client.find_leader(peers, deadline)

    async def join(
        self,
        slot: Slot,
        min_size: int,
        lost: Collection[str],
        patience: Deadline,
        deadline: Deadline,
    ) -> Membership:
        """Have the leader put a slot in its next group. `min_size` may be `IN_INIT`.

        `lost` are the tasks that broke its last group. After `patience` it would evict the late.
        """
        if self._launcher and min_size != IN_INIT:
            min_size = max(min_size, self._launcher.min_size)
        if slot.history and min_size == IN_INIT:
            await self._tell_launcher(EnterRequest())
        self._probes.start(lost, slot.current)
        requesting = asyncio.create_task(self.member_service.request(slot, min_size, patience))
        tasks: list[asyncio.Task[Any]] = [requesting]
        if self._announcer:
            tasks.append(asyncio.create_task(self._announcer.run(needs_running_job=not min_size)))
        if self._restarts:
            tasks.append(asyncio.create_task(self._restarts.fail_if_replaced()))
        try:
            done, _ = await asyncio.wait(
                tasks, timeout=deadline.remaining, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                task.result()
            # The leader explains a wait only while the request stands.
            reason = "" if requesting.done() else await self._explain_wait()
            if not requesting.done():
                raise DeadlineExceededError(f"no group after {deadline}: {reason}")
        finally:
            await loop.cancel(*tasks)
        membership = requesting.result()
        await self._tell_launcher(EnterRequest(history=membership.history, epoch=membership.epoch))
        return membership

    async def leave(self, slot: Slot, has_job_failed: bool, is_unfinished: bool) -> None:
        """Give a slot up for good. If the job has failed, a launcher is to restart nothing."""
        self.member_service.leave(slot)
        request = EnterRequest(
            closed=True, has_job_failed=has_job_failed, is_unfinished=is_unfinished
        )
        await self._tell_launcher(request)
        # A launcher that has lost its own ranks leads the rest, and learns only so how they ended.
        if self._announcer and slot.history:
            with contextlib.suppress(DeadlineExceededError):
                # A new leader may have dialled this task before it has learned who that is.
                leader = self._elector.leader or await self.find_leader(Deadline(ASK_SECONDS))
                method = supervision.SERVICE.methods_by_name["Enter"]
                await self.cluster_client.query(self.peer(leader), method, request, ASK_SECONDS)

    @property
    def _elector(self) -> LeaderElector:
        return self._leadership.elector

    async def _tell_launcher(self, request: EnterRequest) -> None:
        if launcher := self._launcher:
            caller = ClusterClient(self.identity, launcher.settings(self.settings))
            method = supervision.SERVICE.methods_by_name["Enter"]
            await caller.query(launcher.peer, method, request, self.settings.liveness_timeout)

    async def _ask_leader(self) -> TaskDescription | None:
        if hint := self._elector.leader:
            reply = await self.cluster_client.ask(self.peer(hint), DIAGNOSIS_TIMEOUT)
            if isinstance(reply, TaskDescription) and reply.leader == hint:
                return reply
        return None

    async def _explain_wait(self) -> str:
        tasks = self._listed.tasks
        reason = f"there is no leader: {self._elector.no_leader_reason}"
        if leader := await self._ask_leader():
            unheard = f"the leader, {leader.task}, has not heard from this task"
            if self._announcer and self._announcer.problem:
                unheard = str(self._announcer.problem)
            reason = leader.wait_reasons.get(self.identity.task, unheard)
            tasks = [task for task in leader.blockers[:_MAX_BLOCKERS] if task in tasks]
        peers = [self.peer(task) for task in tasks]
        replies = await self.cluster_client.ask_all(peers, DIAGNOSIS_TIMEOUT)
        return reason + unreachable(
            await asyncio.gather(*map(self.cluster_client.explain, peers, replies))
        )

    async def _describe(self, request: Any, context: channels.Context, sender: Identity) -> Any:
        description = self.describe()
        if self._leadership.service:
            for task, blocked in self._leadership.service.state.blocked.items():
                description.wait_reasons[task] = blocked.reason
                if task == sender.task:
                    description.blockers.extend(blocked.tasks)
        return description
