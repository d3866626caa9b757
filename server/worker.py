"""A running task, which both `Server` and `init` start."""

import contextlib
import logging

import threadpoolctl

from ringleader.cluster.config.address import Address, listen
from ringleader.cluster.config.environment import first_set
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.election.lease_store import LeaseStore
from ringleader.cluster.rpc import loop
from ringleader.cluster.server_def import ServerDef
from ringleader.collective.engine import native_core
from ringleader.collective.transport import transports
from ringleader.core import cuda
from ringleader.core.deadline import Deadline
from ringleader.core.process import container
from ringleader.server.health import Health
from ringleader.server.worker_service import WorkerService

_log = logging.getLogger(__name__)


class Worker:
    """A task's control plane, its `WorkerService`, and its health and metrics ports.

    Only one that `offers_gpus` starts CUDA. In a rank, the GPUs are the program's.
    """

    control_plane: ControlPlane
    service: WorkerService

    def __init__(
        self, server_def: ServerDef, settings: Settings, *, offers_gpus: bool = False
    ) -> None:
        transports.usable(settings)
        # Off the loop, since each imports a large package.
        lease = LeaseStore(settings.lease) if settings.lease else None
        self._gpus = cuda.properties(server_def.gpu_count) if offers_gpus else []
        self._cleanups = contextlib.ExitStack()
        loop.run(self._start(server_def, settings, lease))
        try:
            self._start_extras(server_def, settings)
        except BaseException:
            self.stop()
            raise
        if not native_core.AVAILABLE and settings.transport == "auto":
            _log.warning("%s; using tcp instead of shared memory", native_core.MISSING)

    def stop(self, grace: float | None = 0.0) -> None:
        """Hand the lead over, give queued ops `grace` seconds, and then free the ports."""
        with self._cleanups:
            loop.run(self._stop(Deadline(grace)))

    def _start_extras(self, server_def: ServerDef, settings: Settings) -> None:
        if threads := server_def.intra_op_threads or _threads_for_container():
            limits = threadpoolctl.threadpool_limits(threads)
            self._cleanups.callback(limits.restore_original_limits)
        if settings.metrics_port:
            # Imported here so that a worker without metrics starts sooner.
            from ringleader.server.metrics import Metrics

            self._cleanups.callback(Metrics(self.control_plane, self.service).close)

    async def _start(
        self, server_def: ServerDef, settings: Settings, lease: LeaseStore | None
    ) -> None:
        # Try these ports first, so that a busy one fails the start with nothing to undo.
        address = server_def.cluster.address(server_def.task)
        for port in filter(None, (settings.health_port, settings.metrics_port)):
            for interface in Address.parse(address).interfaces():
                listen(interface, port).close()
        self.control_plane = ControlPlane(server_def, settings, lease)
        self._health = Health(self.control_plane)
        self.service = WorkerService(self.control_plane, self._gpus)
        await self.control_plane.start()
        await self._health.start()

    async def _stop(self, grace: Deadline) -> None:
        try:
            await self._health.drain()
            await self.control_plane.resign()
            await self.service.stop(grace)
        finally:
            await self.control_plane.stop()
            await self._health.stop()


def _threads_for_container() -> int:
    """BLAS counts the host's cores, and under a CPU limit its threads would be throttled."""
    chosen = first_set("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    return 0 if chosen or container.cores() == container.visible_cores() else container.cores()
