"""The `Worker` service: each client's session, its tensors and its op streams."""

import asyncio
import dataclasses
import threading
from typing import Any

from ringleader.cluster import rpc
from ringleader.cluster.handshake import Identity
from ringleader.cluster.node import Node
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.transport import transfer
from ringleader.collective.transport.lifeline import Lifeline
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    AbortedError,
    AlreadyExistsError,
    InvalidArgumentError,
    PeerLostError,
    RingleaderError,
)
from ringleader.proto import worker_pb2
from ringleader.proto.cluster_pb2 import Description
from ringleader.proto.data_plane_pb2 import Transfer
from ringleader.runtime.contacts import Contacts, find_peer
from ringleader.runtime.groups import ClientGroups
from ringleader.runtime.memory import TensorStore, resident_bytes
from ringleader.runtime.op_runner import OpRunner
from ringleader.runtime.stateful_ops import Scope
from ringleader.server.op_stream import OpStream


@dataclasses.dataclass
class _Session:
    # The client's name for this task.
    task: str
    store: TensorStore
    given_up: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    runners: list[OpRunner] = dataclasses.field(default_factory=list)


class WorkerService:
    """Use it on the event loop."""

    def __init__(self, node: Node) -> None:
        self.plane = DataPlane(node, self._serve_transfers)
        self._node = node
        self._task = node.identity.task
        self._sessions: dict[str, _Session] = {}
        self._runners: list[OpRunner] = []
        self._couriers: dict[rpc.Peer, transfer.Courier] = {}
        limit = node.server_def.inter_op_threads
        self._cores = threading.Semaphore(limit) if limit else None
        node.mount(
            worker_pb2.DESCRIPTOR.services_by_name["Worker"],
            Attach=self._attach,
            Execute=self._execute,
            MeasureMemory=self._measure_memory,
        )
        node.describers.append(self._describe)
        self.plane.recorder.running = self._running

    async def stop(self, grace: Deadline) -> None:
        """Let queued ops finish until `grace` runs out, and end the rest."""
        while not (grace.expired or all(runner.idle for runner in self._runners)):
            await asyncio.sleep(0.01)
        reason = PeerLostError(f"lost {self._task}: it shut down", tasks=[self._task])
        for runner in self._runners:
            runner.stop(reason)
        for courier in list(self._couriers.values()):
            courier.close(reason)
        # A kernel cannot be interrupted, so this wait is only for groups to say farewell.
        farewells = Deadline(0.5)
        while not (farewells.expired or all(runner.join(0) for runner in self._runners)):
            await asyncio.sleep(0.002)
        await self.plane.close()

    async def _attach(self, request: Any, context: rpc.Context, sender: Identity) -> None:
        if request.session in self._sessions:
            raise AlreadyExistsError("there is already a session with that id")
        if predecessor := self._sessions.get(request.replaces):
            predecessor.given_up.set()
        store = TensorStore(self._node.server_def.cpu_count)
        session = self._sessions[request.session] = _Session(request.task or self._task, store)
        try:
            await context.write(worker_pb2.Attached())
            # gRPC cancels this when the client leaves, dies, or is silent for the client timeout.
            await session.given_up.wait()
        finally:
            del self._sessions[request.session]
            for runner in session.runners:
                runner.stop(self._client_gone())
            session.store.clear()

    async def _execute(self, _: Any, context: rpc.Context, sender: Identity) -> None:
        first = await context.read()
        if not isinstance(first, worker_pb2.Batch):
            raise InvalidArgumentError("an op stream must open with a batch")
        session = self._session(first.session)
        timeout = self._node.server_def.operation_timeout
        scope = Scope(session.task, ClientGroups(self.plane), self._courier, timeout)
        stream = OpStream(session.store, scope, self._cores)
        session.runners.append(stream.runner)
        self._runners = [stream.runner, *(r for r in self._runners if not r.join(0))]
        try:
            await stream.serve(first, context)
        finally:
            stream.runner.stop(self._client_gone())

    async def _measure_memory(self, request: Any, context: rpc.Context, sender: Identity) -> Any:
        usage = self._session(request.session).store.ledger(request.device).usage
        return worker_pb2.MemoryUsage(**usage._asdict())

    async def _serve_transfers(self, line: Lifeline) -> None:
        await transfer.serve(line, self._transfer)

    def _transfer(self, request: Transfer, array: Array | None) -> Array | None:
        store = self._session(request.session).store
        if array is None:
            return store.get(request.handle)
        store.put(request.handle, array, request.device)
        return None

    def _session(self, name: str) -> _Session:
        if (session := self._sessions.get(name)) is None:
            raise PeerLostError(
                f"{self._task} no longer holds this client's tensors: it restarted, "
                "or lost its connection to the client",
                tasks=[self._task],
            )
        return session

    def _courier(self, task: str, contacts: Contacts) -> transfer.Courier:
        node, peer = self._node, find_peer(self._node, task, contacts)
        return self._couriers.setdefault(peer, transfer.Courier(peer, node.identity, node.settings))

    def _running(self) -> list[str]:
        ops = filter(None, [runner.current for runner in self._runners])
        return [f"{op.name}, submitted at {op.site}" for op in ops if "group" not in op.attributes]

    def _describe(self, description: Description) -> None:
        usages = [usage for session in self._sessions.values() for usage in session.store.usages]
        description.resident_bytes = resident_bytes()
        description.clients = len(self._sessions)
        description.tensors = sum(usage.tensors for usage in usages)
        description.tensor_bytes = sum(usage.current for usage in usages)
        description.queued_ops = sum(runner.backlog for runner in self._runners)

    def _client_gone(self) -> RingleaderError:
        return AbortedError(f"{self._task} lost its connection to the client")
