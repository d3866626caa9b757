"""`init`: makes this process a rank."""

import contextlib

from ringleader.cluster import loop
from ringleader.cluster.server_def import ServerDef, from_environment, training_tasks
from ringleader.cluster.settings import Settings
from ringleader.collective import assembly
from ringleader.collective.group import Family, Group
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidTypeError
from ringleader.launch.shared_worker import worker_for


def init(
    server_def: ServerDef | None = None,
    *,
    timeout: float | None = 300,
    transport: str = "auto",
    ordered: bool = False,
    token: str | None = None,
) -> Group:
    """Start this process's worker, and return the group of the cluster's chief and workers.

    A task of any other job gets the group of its own job. Without `server_def` the environment
    is read, launchers' variables included; if it describes no cluster, the group has one rank.

    `timeout` bounds the wait for the other ranks, and is the default for each collective.
    `transport` is "auto", "shm", "tcp" or "grpc". With `ordered`, every reduction equals, bit for
    bit, the left-to-right fold in rank order.
    """
    deadline = Deadline(timeout)
    settings = Settings.resolve(token=token, transport=transport)
    if server_def is None:
        server_def = from_environment(settings, deadline) or ServerDef({"worker": ["127.0.0.1:0"]})
    if not isinstance(server_def, ServerDef):
        raise InvalidTypeError(f"expected a ServerDef, not {type(server_def).__name__}")
    tasks = training_tasks(server_def.cluster)
    if server_def.task not in tasks:
        tasks = server_def.cluster.job_tasks(server_def.job_name)
    call_timeout = min(deadline.timeout, server_def.operation_timeout or deadline.timeout)

    with contextlib.ExitStack() as resources:
        worker = resources.enter_context(worker_for(server_def, settings))
        roster = loop.run(worker.node.join(tasks, deadline))
        peers = [worker.node.peer(member.task, member.incarnation) for member in roster.members]
        rank, plane = tasks.index(server_def.task), worker.service.plane
        member = assembly.enrol(plane, roster.id, rank, peers, call_timeout, bool(ordered))
        resources.callback(member.close)
        topology = assembly.assemble(member, deadline.remaining)
        return Group(member, topology, roster.epoch, Family(resources.pop_all().close))
