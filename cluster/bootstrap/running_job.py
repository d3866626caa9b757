"""Finds the running job that RINGLEADER_JOIN names, and gives this process a task in it."""

import asyncio
import atexit
import contextlib
import secrets

from ringleader.cluster.config.address import Address, hold_port, own_ip_towards
from ringleader.cluster.config.environment import split_addresses, variable
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import ClusterSpec, blame, decode_spec, encode_spec
from ringleader.cluster.rpc import channels, loop, resolver
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.cluster_client import ClusterClient, Reply, unreachable
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.core.deadline import Deadline
from ringleader.core.device_name import task_name
from ringleader.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
)
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.server_def_pb2 import ServerDef

VARIABLE = "RINGLEADER_JOIN"
_JOB = "joined"
# An index is random, since no task could hand them out in order without a disk.
_INDICES = range(10**8, 10**9)


def find(settings: Settings, deadline: Deadline) -> tuple[ServerDef, ClusterSpec]:
    """Return a definition that adds this process to the listed tasks, and those tasks alone."""
    # Now, since a call that could not read the user's secret would be tried again and again.
    _ = settings.required_secret
    with blame(VARIABLE):
        addresses = [Address.parse(text).dialable() for text in split_addresses(variable(VARIABLE))]
        if not addresses:
            raise InvalidArgumentError("expected the host:port of one of the job's tasks")
        contact, description = loop.run(_first_answer(addresses, settings, deadline))
        listed = _listed_tasks(description)
        if not Address.parse(listed.address(listed.tasks[0])).port:
            raise FailedPreconditionError(f"the task at {contact} works alone, on port 0")
        host = loop.run(
            _own_ip([contact, *(Address.parse(listed.address(t)) for t in listed.tasks)])
        )
    with contextlib.ExitStack() as held:
        address = Address(host, hold_port(held))
        atexit.register(held.pop_all().close)
    cluster, index = encode_spec(listed), secrets.choice(_INDICES)
    job = next((job for job in cluster.job if job.name == _JOB), None) or cluster.job.add(name=_JOB)
    job.tasks[index] = str(address)
    cluster_id = description.cluster_id
    return ServerDef(
        cluster=cluster, job_name=_JOB, task_index=index, cluster_id=cluster_id
    ), listed


async def _first_answer(
    addresses: list[Address], settings: Settings, deadline: Deadline
) -> tuple[Address, TaskDescription]:
    client = ClusterClient(Identity(incarnation=random_id()), settings)
    replies: dict[Address, Reply] = {a: UnavailableError(f"{a}: no answer") for a in addresses}

    async def poll(address: Address) -> tuple[Address, TaskDescription]:
        peer, backoff = channels.Peer(str(address)), Backoff()
        while True:
            before, reply = replies[address], await client.ask(peer, settings.liveness_timeout)
            # Only at the second hang-up, since a task that is stopping also hangs up.
            if type(reply) is type(before):
                reply = await client.explain(peer, reply)
            if isinstance(reply, TaskDescription):
                return address, reply
            # Waiting will not fix wrong credentials, or another version.
            if not isinstance(reply, UnavailableError):
                raise reply
            replies[address] = reply
            await asyncio.sleep(backoff.pause)

    polls = [asyncio.create_task(poll(address)) for address in replies]
    try:
        done, _ = await asyncio.wait(
            polls, timeout=deadline.remaining, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        await loop.cancel(*polls)
    if not done:
        problems = unreachable(replies.values())
        raise DeadlineExceededError(f"no running job answered in {deadline}{problems}")
    return done.pop().result()


def _listed_tasks(description: TaskDescription) -> ClusterSpec:
    """The task that answered may itself have joined."""
    for job in description.cluster.job:
        for index in [i for i in job.tasks if task_name(job.name, i) in description.unlisted]:
            del job.tasks[index]
    return decode_spec(description.cluster)


async def _own_ip(addresses: list[Address]) -> str:
    """Return the IP address that faces the first of these that is not on loopback, if any is."""
    found = []
    for host, port in {address.host: address.port for address in addresses}.items():
        for ip in await resolver.resolve(host):
            with contextlib.suppress(OSError):
                found.append(own := own_ip_towards(Address(ip, port), ""))
                if not Address(own, 0).is_loopback:
                    return own
    if not found:
        raise UnavailableError(f"there is no longer a route to {addresses[0]}")
    return found[0]
