"""Finds a cluster from whatever names it, and waits for its tasks to answer."""

import asyncio
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ringleader.cluster import environment, formats, launchers, loop, rendezvous, rpc
from ringleader.cluster.address import Address
from ringleader.cluster.handshake import Identity, random_id
from ringleader.cluster.meeting import Meeting
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.settings import Settings
from ringleader.cluster.spec import ClusterSpec, blame, decode_spec, whole_number
from ringleader.cluster.survey import POLL_INTERVAL, Reply, Surveyor, unreachable
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    UnavailableError,
)
from ringleader.core.text import quoted
from ringleader.proto.cluster_pb2 import Description

# Once enough tasks have answered, the rest get this long to say what devices they have.
_STRAGGLER_SECONDS = 0.25


@dataclasses.dataclass(frozen=True)
class ClusterView:
    """A cluster as one client sees it."""

    spec: ClusterSpec
    me: Identity
    settings: Settings
    peers: dict[str, rpc.Peer]
    cpu_counts: dict[str, int]

    @property
    def surveyor(self) -> Surveyor:
        """Asks the tasks how they are."""
        return Surveyor(self.me, self.settings)


def discover(
    target: Any,
    settings: Settings,
    deadline: Deadline,
    min_tasks: int | None = None,
    address_map: Mapping[str, str] | None = None,
) -> ClusterView:
    """Return the cluster once `min_tasks` of its tasks answer, or by default all."""
    surveyor = Surveyor(Identity(incarnation=random_id()), settings)
    forwards = _read_address_map(address_map or {})
    spec = _interpret(target)
    if not isinstance(spec, ClusterSpec):
        seeds = [_peer(address, Identity(), forwards) for address in spec]
        seed, reply = next(iter(loop.run(_await_tasks(surveyor, seeds, 1, deadline)).items()))
        spec = decode_spec(reply.cluster)
        # This address works from here. The one in the worker's own spec may not.
        forwards[Address.parse(spec.address(reply.task))] = seed.address

    with blame("min_tasks"):
        needed = (
            len(spec.tasks) if min_tasks is None else whole_number(min_tasks, 1, len(spec.tasks))
        )
    peers = [_peer(spec.address(task), Identity(task=task), forwards) for task in spec.tasks]
    replies = loop.run(_await_tasks(surveyor, peers, needed, deadline))
    clusters = {reply.cluster_id: peer for peer, reply in replies.items()}
    if len(clusters) > 1:
        one, other, *_ = clusters.values()
        raise FailedPreconditionError(f"{one} and {other} are in different clusters")
    (cluster_id,) = clusters
    return ClusterView(
        spec,
        surveyor.me,
        settings,
        peers={
            task: dataclasses.replace(peer, identity=Identity(cluster_id, task))
            for task, peer in zip(spec.tasks, peers, strict=True)
        },
        cpu_counts={p.identity.task: replies[p].cpu_count if p in replies else 1 for p in peers},
    )


def _interpret(target: Any) -> ClusterSpec | list[str]:
    """Return a cluster, or addresses at which to ask for one."""
    target = getattr(target, "spec", target)
    match target:
        case None:
            return _from_environment()
        case ServerDef():
            return target.cluster
        case ClusterSpec() | Mapping():
            return ClusterSpec(target)
        case str() if ":" in target and not os.path.exists(target):
            return environment.split_addresses(target)
        case str() | os.PathLike():
            with formats.reading(target) as data:
                return formats.parse_cluster(data)
        case list() | tuple() if target:
            return list(target)
    raise InvalidTypeError(
        f"cannot connect to {quoted(target)}: give a cluster, a file or an address"
    )


def _from_environment() -> ClusterSpec | list[str]:
    # A client has no rank, so a launcher has nothing to add to our own variables.
    found = environment.describe() or launchers.describe()
    if isinstance(found, Meeting):
        return decode_spec(rendezvous.recall(found).cluster)
    if found is None or found.alone:
        raise FailedPreconditionError(environment.NOTHING_SET)
    with blame(found.source):
        spec = decode_spec(found.message.cluster)
    # A bare list of addresses does not say what the job is called, so ask.
    named = found.source != "RINGLEADER_TASK" or environment.variable("RINGLEADER_JOB")
    return spec if named else [spec.address(task) for task in spec.tasks]


def _read_address_map(address_map: Mapping[str, str]) -> dict[Address, str]:
    if not isinstance(address_map, Mapping):
        raise InvalidArgumentError("address_map must be a dict from addresses to addresses")
    with blame("address_map"):
        return {Address.parse(old): str(Address.parse(new)) for old, new in address_map.items()}


def _peer(address: str, identity: Identity, forwards: dict[Address, str]) -> rpc.Peer:
    written = Address.parse(address)
    reachable = forwards.get(written, address)
    actual = Address.parse(reachable)
    direct = written.port in (0, actual.port) and written.is_loopback == actual.is_loopback
    return rpc.Peer(reachable, identity, forwarded=not direct)


async def _await_tasks(
    surveyor: Surveyor, peers: list[rpc.Peer], needed: int, deadline: Deadline
) -> dict[rpc.Peer, Description]:
    latest: dict[rpc.Peer, Reply] = {peer: UnavailableError(f"{peer}: no answer") for peer in peers}

    async def poll(peer: rpc.Peer) -> None:
        while True:
            latest[peer] = await surveyor.ask(peer, surveyor.settings.liveness_timeout)
            if not isinstance(latest[peer], UnavailableError):
                return
            await asyncio.sleep(POLL_INTERVAL)

    def answers() -> dict[rpc.Peer, Description]:
        for reply in latest.values():
            # Waiting will not mend a wrong token, version or task.
            if not isinstance(reply, Description | UnavailableError):
                raise reply
        return {peer: reply for peer, reply in latest.items() if isinstance(reply, Description)}

    polls = {loop.spawn(poll(peer)) for peer in latest}
    try:
        while len(answers()) < needed:
            if deadline.expired:
                raise DeadlineExceededError(
                    f"{len(answers())} of {needed} tasks answered in {deadline}"
                    f"{unreachable(latest.values())}"
                )
            _, polls = await asyncio.wait(
                polls, timeout=deadline.remaining, return_when=asyncio.FIRST_COMPLETED
            )
        if polls:
            await asyncio.wait(polls, timeout=min(_STRAGGLER_SECONDS, deadline.remaining))
        return answers()
    finally:
        await loop.cancel(*polls)
