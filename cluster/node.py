"""One task's presence in its cluster: its gRPC server, its vote, and its way to the others."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor

from ringleader.cluster import formation, rpc
from ringleader.cluster.address import Address
from ringleader.cluster.elector import Elector
from ringleader.cluster.handshake import Identity, random_id
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.settings import Settings
from ringleader.cluster.spec import encode_spec
from ringleader.cluster.survey import Surveyor, unreachable
from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError
from ringleader.core.text import listing
from ringleader.proto import cluster_pb2

_DIAGNOSIS_TIMEOUT = 0.5


class Node:
    """Binds the task's port when made. Mount services, then `start`. Use it on the event loop."""

    def __init__(self, server_def: ServerDef, settings: Settings) -> None:
        self.server_def = server_def
        self.settings = settings
        self.identity = Identity(server_def.cluster_id, server_def.task, random_id())
        # Functions that fill in what higher layers know for this task's description.
        self.describers: list[Callable[[cluster_pb2.Description], None]] = []
        self._surveyor = Surveyor(self.identity, settings)

        written = Address.parse(server_def.cluster.address(server_def.task))
        if not (written.is_loopback or settings.token or settings.insecure):
            raise FailedPreconditionError(
                f"{written} is open to the network, and there is no token: set RINGLEADER_TOKEN "
                "on every task, or allow it with --insecure or RINGLEADER_INSECURE=1"
            )
        self.interfaces = written.interfaces()
        self._server = rpc.new_server(settings)
        port = rpc.bind(self._server, self.interfaces, server_def.port or written.port)
        self.address = Address(written.host, port)

    def mount(self, service: ServiceDescriptor, **handlers: rpc.Handler) -> None:
        """Serve a gRPC service on this task's port."""
        rpc.mount(self._server, service, handlers, self.identity, self.settings.token)

    async def start(self) -> None:
        """Answer calls, and join the election."""
        self._elector = Elector(self.server_def, self._connect)
        self.mount(
            cluster_pb2.DESCRIPTOR.services_by_name["Cluster"],
            Describe=self._describe,
            Canvass=self._elector.canvass,
            Join=formation.Registrar(self.identity.task, self._elector).join,
        )
        await self._server.start()

    async def stop(self) -> None:
        """End every call and free the port."""
        await self._elector.close()
        await self._server.stop(None)

    def peer(self, task: str, incarnation: str = "") -> rpc.Peer:
        """Return where a task of the cluster is, and who it must be."""
        mine = task == self.identity.task
        # Our own name may be a Service's, which need not lead back here.
        address = self._own_address() if mine else self.server_def.cluster.address(task)
        return rpc.Peer(address, Identity(self.identity.cluster_id, task, incarnation))

    async def find_leader(self, deadline: Deadline) -> str:
        """Return the leader, waiting for an election if need be."""
        if hint := self._elector.leader:
            reply = await self._surveyor.ask(self.peer(hint), _DIAGNOSIS_TIMEOUT)
            if isinstance(reply, cluster_pb2.Description) and reply.leader == hint:
                return hint
        peers = [self.peer(task) for task in self.server_def.cluster.tasks]
        return await self._surveyor.find_leader(peers, deadline)

    async def join(self, tasks: list[str], deadline: Deadline) -> cluster_pb2.Roster:
        """Have the leader form a group of `tasks`, this one among them."""
        missing: list[str] | None = None

        def report(absent: list[str] | None) -> None:
            nonlocal missing
            missing = absent

        request = cluster_pb2.JoinRequest(tasks=tasks)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(deadline.remaining):
                return await formation.apply(request, self._elector, self._connect, report)
        suspects = missing or self.server_def.cluster.tasks
        replies = await self._surveyor.ask_all(map(self.peer, suspects), _DIAGNOSIS_TIMEOUT)
        reason = "there is no leader, since an election needs a majority of the tasks"
        if missing:
            reason = f"{listing(missing)} did not join"
        raise DeadlineExceededError(f"no group after {deadline}: {reason}{unreachable(replies)}")

    def _connect(self, task: str) -> rpc.Channel:
        return rpc.Channel(self.peer(task), self.identity, self.settings)

    def _own_address(self) -> str:
        host = self.interfaces[0]
        return str(Address("127.0.0.1" if host in ("::", "0.0.0.0") else host, self.address.port))

    async def _describe(self, request: Any, context: rpc.Context, sender: Identity) -> Any:
        description = cluster_pb2.Description(
            task=self.identity.task,
            incarnation=self.identity.incarnation,
            cluster_id=self.identity.cluster_id,
            cluster=encode_spec(self.server_def.cluster),
            cpu_count=self.server_def.cpu_count,
            leader=self._elector.leader,
            term=self._elector.term,
        )
        for describe in self.describers:
            describe(description)
        return description
