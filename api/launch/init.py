"""`init`: makes this process a rank. A task has one port, so its groups share one worker."""

import collections
import contextlib
import inspect
import math
import threading
from collections.abc import Iterator
from typing import Any

from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.tls import TLS
from ringleader.cluster.membership.messages import IN_INIT
from ringleader.cluster.rpc import forking
from ringleader.cluster.server_def import ServerDef, from_environment
from ringleader.collective.group import Group
from ringleader.collective.lifecycle.lifetime import Lifetime
from ringleader.collective.lifecycle.participant import Participant
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.errors import FailedPreconditionError, InvalidTypeError
from ringleader.launch import local_gpu, logs
from ringleader.server.worker import Worker

_lock = threading.Lock()
_workers: dict[object, Worker] = {}
_users: collections.Counter[object] = collections.Counter()


def init(
    server_def: ServerDef | None = None,
    *,
    timeout: float | None = 300,
    transport: str = "auto",
    ordered: bool = False,
    token: str | None = None,
    tls: TLS | None = None,
) -> Group:
    """Start this process's worker, and return the group of the cluster's chief and workers.

    A task of any other job gets the group of its own job. Without `server_def` the environment
    is read, launchers' variables included; if it describes no cluster, the group has one rank.

    In a restarted task, or with RINGLEADER_JOIN, it returns at the members' next `regroup`.
    In a program that has imported CuPy and has yet to use a GPU, it makes GPU `LOCAL_RANK` current.

    `timeout` bounds the wait for the other ranks, and is the default for each collective.
    `transport` is "auto", "shm", "tcp" or "grpc". With `ordered`, every reduction equals, bit for
    bit, the left-to-right fold in rank order.
    """
    return _init(
        Deadline(timeout), Deadline(0), server_def, timeout, transport, ordered, token, tls
    )


def init_within(deadline: Deadline, admission: Deadline, options: dict[str, Any]) -> Group:
    """Do as `init(**options)`, but wait until `deadline`, or if a job runs until `admission`."""
    arguments = inspect.signature(init).bind(**options)
    arguments.apply_defaults()
    return _init(deadline, admission, **arguments.arguments)


def _init(
    deadline: Deadline,
    admission: Deadline,
    server_def: ServerDef | None,
    timeout: float | None,
    transport: str,
    ordered: bool,
    token: str | None,
    tls: TLS | None,
) -> Group:
    logs.show()
    local_gpu.choose()
    settings = Settings.resolve(token=token, tls=tls, transport=transport)
    if server_def is None:
        server_def = from_environment(settings, deadline) or ServerDef({"worker": ["127.0.0.1:0"]})
    if not isinstance(server_def, ServerDef):
        raise InvalidTypeError(f"expected a ServerDef, not {type(server_def).__name__}")
    call_timeout = min(seconds(timeout), server_def.operation_timeout or math.inf)

    resources = contextlib.ExitStack()
    worker = resources.enter_context(_shared_worker(server_def, settings))
    participant = Participant(worker.service.plane, call_timeout, bool(ordered), resources.close)
    participant.admission = admission
    try:
        return Group(Lifetime(*participant.form(IN_INIT, None, deadline), participant))
    except BaseException:
        participant.leave()
        resources.close()
        raise


@contextlib.contextmanager
def _shared_worker(server_def: ServerDef, settings: Settings) -> Iterator[Worker]:
    """Yield the task's worker, starting it if need be. It stops when its last user leaves."""
    forking.refuse_child()
    port = server_def.port or Address.parse(server_def.cluster.address(server_def.task)).port
    # Workers that pick their own ports do not clash.
    key = server_def if port else object()
    with _lock:
        if key not in _workers:
            _workers[key] = Worker(server_def, settings)
        if _workers[key].control_plane.settings != settings:
            raise FailedPreconditionError(
                "this process has an open group with another token or transport: close it first"
            )
        _users[key] += 1
    try:
        yield _workers[key]
    finally:
        if not forking.is_child:
            with _lock:
                _users[key] -= 1
                if not _users[key]:
                    del _users[key]
                    _workers.pop(key).stop()
