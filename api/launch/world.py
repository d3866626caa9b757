"""`init`: makes this process a rank."""

import contextlib

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.tls import TLS
from ringleader.cluster.server_def import ServerDef, from_environment
from ringleader.collective.elastic.participant import Participant
from ringleader.collective.group import Group
from ringleader.collective.lifetime import Lifetime
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidTypeError
from ringleader.launch import logs
from ringleader.launch.shared_worker import worker_for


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

    In a task that was restarted, it returns at the members' next `regroup`.

    `timeout` bounds the wait for the other ranks, and is the default for each collective.
    `transport` is "auto", "shm", "tcp" or "grpc". With `ordered`, every reduction equals, bit for
    bit, the left-to-right fold in rank order.
    """
    deadline = Deadline(timeout)
    logs.show()
    settings = Settings.resolve(token=token, tls=tls, transport=transport)
    if server_def is None:
        server_def = from_environment(settings, deadline) or ServerDef({"worker": ["127.0.0.1:0"]})
    if not isinstance(server_def, ServerDef):
        raise InvalidTypeError(f"expected a ServerDef, not {type(server_def).__name__}")
    call_timeout = min(deadline.timeout, server_def.operation_timeout or deadline.timeout)

    resources = contextlib.ExitStack()
    worker = resources.enter_context(worker_for(server_def, settings))
    participant = Participant(worker.service.plane, call_timeout, bool(ordered), resources.close)
    try:
        return Group(Lifetime(*participant.form(0, (), deadline), participant))
    except BaseException:
        participant.leave()
        resources.close()
        raise
