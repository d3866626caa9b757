"""The worker behind `init`. A task has one port, so all of a process's groups share one worker."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator

from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import forking
from ringleader.cluster.server_def import ServerDef
from ringleader.core.errors import FailedPreconditionError
from ringleader.server.worker import Worker


@dataclasses.dataclass
class _Shared:
    worker: Worker
    users: int = 0


_lock = threading.Lock()
_running: dict[object, _Shared] = {}


@contextlib.contextmanager
def worker_for(server_def: ServerDef, settings: Settings) -> Iterator[Worker]:
    """Give the task's worker, starting it if need be. It stops when its last user leaves."""
    forking.refuse_child()
    port = server_def.port or Address.parse(server_def.cluster.address(server_def.task)).port
    # Workers that pick their own ports do not clash.
    key = server_def if port else object()
    with _lock:
        if key not in _running:
            _running[key] = _Shared(Worker(server_def, settings))
        shared = _running[key]
        if shared.worker.control_plane.settings != settings:
            raise FailedPreconditionError(
                "this process has an open group with another token or transport: close it first"
            )
        shared.users += 1
    try:
        yield shared.worker
    finally:
        if not forking.is_child:
            with _lock:
                shared.users -= 1
                if not shared.users:
                    _running.pop(key).worker.stop()
