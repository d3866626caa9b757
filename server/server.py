"""Server: a worker in this process."""

import atexit
import logging
import threading
from typing import Any, Self

import threadpoolctl

from ringleader.cluster import forking, loop
from ringleader.cluster.node import Node
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.settings import Settings
from ringleader.collective import native_core
from ringleader.collective.transport.lifeline import usable_transports
from ringleader.core.deadline import Deadline
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError, InvalidTypeError
from ringleader.server.worker_service import WorkerService

_log = logging.getLogger(__name__)


class Worker:
    """A running task: its place in the cluster, its data plane and its clients' sessions."""

    node: Node
    service: WorkerService

    def __init__(self, server_def: ServerDef, settings: Settings) -> None:
        usable_transports(settings)
        loop.run(self._start(server_def, settings))
        self._thread_limits: Any = None
        if server_def.intra_op_threads:
            self._thread_limits = threadpoolctl.threadpool_limits(server_def.intra_op_threads)
        if not native_core.AVAILABLE and settings.transport == "auto":
            _log.warning("%s; using tcp instead of shared memory", native_core.MISSING)

    def stop(self, grace: float | None = 0.0) -> None:
        """Give queued ops `grace` seconds, and then free the port."""
        loop.run(self._stop(Deadline(grace)))
        if self._thread_limits:
            self._thread_limits.restore_original_limits()

    async def _start(self, server_def: ServerDef, settings: Settings) -> None:
        self.node = Node(server_def, settings)
        self.service = WorkerService(self.node)
        await self.node.start()

    async def _stop(self, grace: Deadline) -> None:
        try:
            await self.service.stop(grace)
        finally:
            await self.node.stop()


class Server:
    """A worker in this process. As a context manager it starts and stops itself.

    `token` defaults to `RINGLEADER_TOKEN`. Without one the worker refuses an address that other
    machines can reach, unless `insecure`.
    """

    def __init__(
        self, server_def: ServerDef, *, token: str | None = None, insecure: bool = False
    ) -> None:
        if not isinstance(server_def, ServerDef):
            raise InvalidTypeError(f"expected a ServerDef, not {type(server_def).__name__}")
        self._server_def = server_def
        self._settings = Settings.resolve(token=token, insecure=insecure)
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
        """Give queued ops `grace` seconds to finish, then end every call and free the port."""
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
