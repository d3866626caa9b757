"""Server: a worker in this process."""

import atexit
import contextlib
import logging
import threading
from typing import Self

import threadpoolctl

from ringleader.cluster import forking, loop
from ringleader.cluster.address import Address, listen
from ringleader.cluster.environment import first_set
from ringleader.cluster.lease.store import LeaseStore
from ringleader.cluster.node import Node
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.settings import Settings
from ringleader.cluster.tls import TLS
from ringleader.collective import native_core
from ringleader.collective.transport.lifeline import usable_transports
from ringleader.core import container
from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError, InvalidTypeError
from ringleader.server.health import Health
from ringleader.server.worker_service import WorkerService

_log = logging.getLogger(__name__)


class Worker:
    """A running task: its place in the cluster, its data plane and its clients' sessions."""

    node: Node
    service: WorkerService

    def __init__(self, server_def: ServerDef, settings: Settings) -> None:
        usable_transports(settings)
        # Off the loop, since it imports a large package.
        lease = LeaseStore(settings.lease) if settings.lease else None
        self._accessories = contextlib.ExitStack()
        loop.run(self._start(server_def, settings, lease))
        try:
            self._equip(server_def, settings)
        except BaseException:
            self.stop()
            raise
        if not native_core.AVAILABLE and settings.transport == "auto":
            _log.warning("%s; using tcp instead of shared memory", native_core.MISSING)

    def stop(self, grace: float | None = 0.0) -> None:
        """Hand the lead over, give queued ops `grace` seconds, and then free the ports."""
        with self._accessories:
            loop.run(self._stop(Deadline(grace)))

    def _equip(self, server_def: ServerDef, settings: Settings) -> None:
        if threads := server_def.intra_op_threads or _threads_for_container():
            limits = threadpoolctl.threadpool_limits(threads)
            self._accessories.callback(limits.restore_original_limits)
        if settings.metrics_port:
            # Imported here so that a worker without metrics starts sooner.
            from ringleader.server.metrics import Metrics

            self._accessories.callback(Metrics(self.node, self.service).close)

    async def _start(
        self, server_def: ServerDef, settings: Settings, lease: LeaseStore | None
    ) -> None:
        # Before any other port is taken, so that a refusal leaves nothing behind.
        for port in filter(None, (settings.health_port, settings.metrics_port)):
            for interface in Address.parse(
                server_def.cluster.address(server_def.task)
            ).interfaces():
                listen(interface, port).close()
        self.node = Node(server_def, settings, lease)
        self._health = Health(self.node)
        self.service = WorkerService(self.node)
        await self.node.start()
        await self._health.start()

    async def _stop(self, grace: Deadline) -> None:
        try:
            await self._health.drain()
            await self.node.resign()
            await self.service.stop(grace)
        finally:
            await self.node.stop()
            await self._health.stop()


def _threads_for_container() -> int:
    """BLAS counts the host's cores, and under a CPU limit its threads would be throttled."""
    chosen = first_set("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    return 0 if chosen or container.cores() == container.visible_cores() else container.cores()


class Server:
    """A worker in this process. As a context manager it starts and stops itself.

    `token` defaults to `RINGLEADER_TOKEN`. With `tls` and no token, callers need a certificate.
    With neither, the worker refuses an address that other machines can reach, unless `insecure`.
    """

    def __init__(
        self,
        server_def: ServerDef,
        *,
        token: str | None = None,
        tls: TLS | None = None,
        insecure: bool = False,
    ) -> None:
        if not isinstance(server_def, ServerDef):
            raise InvalidTypeError(f"expected a ServerDef, not {type(server_def).__name__}")
        self._server_def = server_def
        self._settings = Settings.resolve(token=token, tls=tls, insecure=insecure)
        self._address = server_def.cluster.address(server_def.task)
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._stopped = threading.Event()

    @property
    def address(self) -> str:
        """The worker's `host:port`. Once it has started, the port is the one that it got."""
        return self._address

    def start(self) -> Self:
        """Listen, and join the election. Other tasks need not be up. A busy port is an error."""
        with self._lock:
            if self._worker is None:
                self._worker = Worker(self._server_def, self._settings)
                self._address = str(self._worker.node.address)
                self._stopped.clear()
                atexit.register(self.stop)
        return self

    def stop(self, grace: float | None = 1.0) -> None:
        """Hand the lead over, give queued ops `grace` seconds, and then end every call."""
        if forking.is_child:
            return
        Deadline(grace)
        with self._lock:
            atexit.unregister(self.stop)
            worker, self._worker = self._worker, None
            try:
                if worker is not None:
                    worker.stop(grace)
            finally:
                self._stopped.set()

    def join(self, timeout: float | None = None) -> None:
        """Wait until the worker has stopped."""
        deadline = Deadline(timeout)
        if self._worker is None and not self._stopped.is_set() and not self._lock.locked():
            raise FailedPreconditionError("the server has not been started")
        if not self._stopped.wait(deadline.remaining):
            raise DeadlineExceededError(f"the server is still running after {deadline}")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Server {self._server_def.task} at {self._address}>"
