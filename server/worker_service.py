"""The `Worker` service: each client's connection, its tensors and its op streams."""

import asyncio
import dataclasses
import heapq
import itertools
import threading
import time
from collections.abc import Sequence
from typing import Any

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.mesh.data_plane import DataPlane
from ringleader.collective.transport import transfer
from ringleader.collective.transport.control_stream import ControlStream
from ringleader.core import cuda, encoding
from ringleader.core.deadline import Deadline
from ringleader.core.device_name import gpu_numbered
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    AbortedError,
    AlreadyExistsError,
    InvalidArgumentError,
    PeerLostError,
    ResourceExhaustedError,
    RingleaderError,
    UnavailableError,
)
from ringleader.core.ops.variables import Cell
from ringleader.core.process import container
from ringleader.proto import worker_pb2
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.data_plane_pb2 import Transfer
from ringleader.runtime import placement
from ringleader.runtime.batches import MAX_LABEL_LENGTH
from ringleader.runtime.contacts import Contacts, find_peer
from ringleader.runtime.groups import ClientGroups
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.memory import Budget, resident_bytes, return_freed_memory
from ringleader.runtime.op_runner import OpRunner
from ringleader.runtime.ops import function_ops, storage_ops, stream_ops  # noqa: F401 (define ops)
from ringleader.runtime.store import TensorStore
from ringleader.server.op_stream import OpStream
from ringleader.server.publications import Publications
from ringleader.storage.files import Files
from ringleader.storage.plugins import connections

MAX_CONTEXTS = 1024
# Each stream has a thread.
MAX_STREAMS = 4096
MAX_TRANSFERS = 4096
# Tensors' default share of memory. The rest is for Python, and for running kernels and collectives.
_MEMORY_SHARE = 0.8
_RELEASE_SECONDS = 0.5
_TIDY_SECONDS = 1.0
_QUIET_SECONDS = 0.25
_MAX_LISTED_TENSORS = 1000


@dataclasses.dataclass
class _Connection:
    # The client's name for this task.
    task: str
    # The client's name in a trace, which is the same on every worker.
    client: str
    store: TensorStore
    replaced: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    runners: list[OpRunner] = dataclasses.field(default_factory=list)


class WorkerService:
    """Use it on the event loop. Only `_reserve` and `_transfer` run on transfers' threads."""

    def __init__(self, control_plane: ControlPlane, gpus: Sequence[cuda.Properties]) -> None:
        self.plane = DataPlane(control_plane, self._serve_transfers)
        settings, self._gpus = control_plane.settings, gpus
        self.budget = Budget(settings.memory_limit or int(_MEMORY_SHARE * container.memory()))
        self.gpu_budgets = [_gpu_budget(i, gpu.total_bytes, settings) for i, gpu in enumerate(gpus)]
        self.files = Files(control_plane.settings.storage, confined=True)
        self.publications = Publications(control_plane, lambda name: self._connection(name).store)
        self._control_plane = control_plane
        self._upload = threading.local()
        self._draining = False
        self._downloads: set[ControlStream] = set()
        self._tidying: asyncio.TimerHandle | None = None
        self._transfers = self._past_ops = self._past_failures = 0
        self._task = control_plane.identity.task
        self._connections: dict[str, _Connection] = {}
        self._runners: list[OpRunner] = []
        self._transfer_clients: dict[channels.Peer, transfer.TransferClient] = {}
        limit = control_plane.server_def.inter_op_threads
        self._cores = threading.Semaphore(limit) if limit else None
        control_plane.listener.mount(
            worker_pb2.DESCRIPTOR.services_by_name["Worker"],
            Attach=self._attach,
            Execute=self._execute,
            MeasureMemory=self._measure_memory,
            ListTensors=self._list_tensors,
        )
        control_plane.describers.append(self._describe)
        self.plane.recorder.running = lambda: filter(None, [r.running for r in self._runners])

    def op_counts(self) -> tuple[int, int]:
        """Return how many ops have ever ended, and how many of those failed."""
        return (
            self._past_ops + sum(runner.finished for runner in self._runners),
            self._past_failures + sum(runner.failed for runner in self._runners),
        )

    async def stop(self, grace: Deadline) -> None:
        """Take no new client, let queued ops finish until `grace` runs out, and end the rest."""
        self._draining = True
        # Wait for a quiet spell, since the client may download a result just after its op ends.
        quiet = Deadline(0)
        while not grace.expired:
            if self._downloads or any(runner.pending for runner in self._runners):
                quiet = Deadline(_QUIET_SECONDS)
            if quiet.expired:
                break
            await asyncio.sleep(0.01)
        for connection in self._connections.values():
            for runner in connection.runners:
                runner.stop(_shut_down(connection.task))
        self._close_transfer_clients(_shut_down(self._task))
        # A kernel cannot be interrupted, so this wait is only for groups to send their GoAways.
        goaways = Deadline(0.5)
        while not (goaways.expired or all(runner.join(0) for runner in self._runners)):
            await asyncio.sleep(0.002)
        await self.plane.close()
        self.files.cache.close()
        self.publications.clear()

    async def _attach(self, request: Any, context: channels.Context, sender: Identity) -> None:
        if request.connection in self._connections:
            raise AlreadyExistsError("there is already a connection with that id")
        if predecessor := self._connections.get(request.replaces):
            predecessor.replaced.set()
        if self._draining:
            raise UnavailableError("it is shutting down")
        _check_room(len(self._connections), MAX_CONTEXTS, "contexts")
        store = TensorStore(self._control_plane.server_def.cpu_count, self.budget, self.gpu_budgets)
        connection = self._connections[request.connection] = _Connection(
            request.task or self._task, f"client {sender.incarnation[:6]}", store
        )
        try:
            await context.write(worker_pb2.Attached())
            # gRPC cancels this when the client leaves, dies, or is silent for the client timeout.
            await connection.replaced.wait()
        finally:
            del self._connections[request.connection]
            for runner in connection.runners:
                runner.stop(_client_gone(connection.task))
            connection.store.close()
            self._tidy_soon()

    async def _execute(self, _: Any, context: channels.Context, sender: Identity) -> None:
        first = await context.read()
        if not isinstance(first, worker_pb2.Batch):
            raise InvalidArgumentError("an op stream must open with a batch")
        connection = self._connection(first.connection)
        self._forget_ended_runners()
        _check_room(len(self._runners), MAX_STREAMS, "executors")
        stream = OpStream(
            KernelContext(
                connection.task,
                ClientGroups(self.plane),
                self._transfer_client,
                self._control_plane.server_def.operation_timeout,
                self.files,
                connection.store,
                self._cores,
            ),
            connection.client,
            self.plane.recorder.ops.append,
        )
        connection.runners.append(stream.runner)
        self._runners.append(stream.runner)
        try:
            await stream.serve(first, context)
        finally:
            stream.runner.stop(_client_gone(connection.task))

    async def _measure_memory(
        self, request: Any, context: channels.Context, sender: Identity
    ) -> Any:
        usage = self._connection(request.connection).store.counter(request.device).usage
        return worker_pb2.MemoryUsage(**usage._asdict())

    async def _list_tensors(self, request: Any, context: channels.Context, sender: Identity) -> Any:
        names = self.publications.names()
        kept = (t for budget in (self.budget, *self.gpu_budgets) for t in budget.shared)
        shared = [(t.array, t.device, t.site, names.get(t.key, ())) for t in kept]
        stores = [connection.store for connection in self._connections.values()]
        others = ((*tensor, ()) for store in stores for tensor in store.unshared())
        # On a thread, since there may be millions.
        largest = await asyncio.to_thread(
            heapq.nlargest,
            min(request.limit, _MAX_LISTED_TENSORS),
            itertools.chain(shared, others),
            key=lambda tensor: tensor[0].nbytes,
        )
        return worker_pb2.Tensors(
            entries=[
                worker_pb2.Tensors.Entry(
                    spec=encoding.encode_layout(array),
                    device=device,
                    site=site,
                    is_variable=isinstance(array, Cell),
                    names=published,
                )
                for array, device, site, published in largest
            ]
        )

    async def _serve_transfers(self, stream: ControlStream) -> None:
        if self._transfers >= MAX_TRANSFERS and stream.link:
            stream.link.close()
        _check_room(self._transfers, MAX_TRANSFERS, "links for transfers")
        self._transfers += 1
        try:
            await transfer.serve(stream, self._reserve, self._transfer, self._downloads)
        finally:
            self._transfers -= 1

    def _reserve(self, request: Transfer, size: int) -> None:
        """An upload may overtake the releases that make room for it, so wait briefly for those."""
        store, self._upload.began = self._connection(request.connection).store, time.monotonic()
        # One that is bound for a GPU lands on the host first.
        for budget in {self.budget, store.budget(gpu_numbered(request.device))}:
            deadline = Deadline(_RELEASE_SECONDS if size <= budget.limit else 0)
            while size > budget.room and not deadline.expired:
                time.sleep(0.005)
            budget.check_room(size)
        store.reserve(request.handle, size, request.device)

    def _tidy_soon(self) -> None:
        """Return memory to the system a moment after the last client has gone."""

        def tidy() -> None:
            if not (self._connections or self._draining):
                self._forget_ended_runners()
                self._close_transfer_clients(_client_gone(self._task))
                return_freed_memory()

        if self._tidying:
            self._tidying.cancel()
        self._tidying = asyncio.get_running_loop().call_later(_TIDY_SECONDS, tidy)

    def _forget_ended_runners(self) -> None:
        for runner in [runner for runner in self._runners if runner.join(0)]:
            self._runners.remove(runner)
            self._past_ops += runner.finished
            self._past_failures += runner.failed

    def _transfer(self, request: Transfer, array: Array | None) -> Array | None:
        connection = self._connection(request.connection)
        if array is None:
            if not cuda.is_array(found := connection.store.get(request.handle)):
                raise InvalidArgumentError("a variable or a function cannot be downloaded")
            copy: Array = placement.on_host([found], self.budget)[0]
            return copy
        site, times = request.site[-MAX_LABEL_LENGTH:], (self._upload.began, time.monotonic())
        array = cuda.move(array, gpu_numbered(request.device))
        size = connection.store.put(request.handle, array, request.device, site)
        self.plane.recorder.ops.append((connection.client, "upload", site, *times, size, ""))
        return None

    def _connection(self, name: str) -> _Connection:
        if (connection := self._connections.get(name)) is None:
            # The caller adds the name, since a client may have its own for this task.
            raise PeerLostError(
                "it no longer holds this client's tensors: it restarted, or lost its connection "
                "to the client"
            )
        return connection

    def _transfer_client(self, task: str, contacts: Contacts) -> transfer.TransferClient:
        control_plane, peer = self._control_plane, find_peer(self._control_plane, task, contacts)
        return self._transfer_clients.setdefault(
            peer, transfer.TransferClient(peer, control_plane.identity, control_plane.settings)
        )

    def _close_transfer_clients(self, reason: RingleaderError) -> None:
        while self._transfer_clients:
            self._transfer_clients.popitem()[1].close(reason)

    def _describe(self, description: TaskDescription) -> None:
        stores = [connection.store for connection in self._connections.values()]
        # A shared tensor counts once, however many clients hold it.
        held = [budget.shared_counter.usage for budget in (self.budget, *self.gpu_budgets)]
        held += [usage for store in stores for usage in store.usages]
        repeats = [store.shared_counter.usage for store in stores]
        description.resident_bytes = resident_bytes()
        description.filesystems.update({"file": "built in", **connections.installed()})
        description.clients = len(self._connections)
        description.tensors = sum(u.tensors for u in held) - sum(u.tensors for u in repeats)
        description.tensor_bytes = sum(b.used for b in (self.budget, *self.gpu_budgets))
        description.queued_ops = sum(runner.pending for runner in self._runners)
        for index, budget in enumerate(self.gpu_budgets):
            description.gpus.add(
                model=self._gpus[index].model,
                tensor_bytes=budget.used,
                limit_bytes=budget.limit,
                fault=cuda.fault_of(index),
            )


def _gpu_budget(gpu: int, total_bytes: int, settings: Settings) -> Budget:
    """Running out of a GPU's memory kills nothing, so by default tensors may have all of it."""
    variable = f"RINGLEADER_{'GPU_' * bool(settings.gpu_memory_limit)}MEMORY_LIMIT"
    if 0 < (limit := settings.gpu_memory_limit or settings.memory_limit) < total_bytes:
        return Budget(limit, f"GPU:{gpu}", f"{variable} allows")
    return Budget(total_bytes, f"GPU:{gpu}", "it has")


def _client_gone(task: str) -> RingleaderError:
    return AbortedError(f"{task} lost its connection to the client")


def _shut_down(task: str) -> RingleaderError:
    return PeerLostError(f"lost {task}: it shut down", tasks=[task])


def _check_room(count: int, limit: int, what: str) -> None:
    if count >= limit:
        raise ResourceExhaustedError(f"a worker serves at most {limit:,} {what} at once")
