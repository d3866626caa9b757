"""Finds a cluster from whatever names it, and waits for its tasks to answer."""

import asyncio
import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ringleader.cluster.bootstrap import launchers, rendezvous
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config import environment, formats
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import ClusterSpec, blame, decode_spec, whole_number
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.channels import Peer
from ringleader.cluster.rpc.cluster_client import (
    POLL_INTERVAL,
    Busy,
    ClusterClient,
    Reply,
    unreachable,
)
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.cluster.server_def import ServerDef
from ringleader.core.deadline import Deadline
from ringleader.core.device_name import device_numbers
from ringleader.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    UnavailableError,
)
from ringleader.core.text import quoted
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.runtime.contacts import Contact

# Once enough tasks have answered, the rest get this long to say what devices they have.
_STRAGGLER_SECONDS = 0.25
_BRIEF_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class DiscoveredCluster:
    """A cluster as one client sees it."""

    spec: ClusterSpec
    me: Identity
    settings: Settings
    peers: dict[str, Peer]
    device_numbers: dict[str, list[int]]
    # For an address in `spec`, the one that works from here.
    forwards: dict[Address, str]

    @property
    def cluster_client(self) -> ClusterClient:
        """Asks the tasks how they are."""
        return ClusterClient(self.me, self.settings)

    def introduce(self, tasks: Iterable[str]) -> dict[str, Any]:
        """Return the attribute, if an op needs one, by which workers find these tasks."""
        if self._is_one_cluster:
            return {}
        known = {task: self.peers[task].identity for task in tasks if task in self.peers}
        contacts = (
            Contact(t, self.spec.address(t), who.cluster_id, who.task) for t, who in known.items()
        )
        return {"contacts": tuple(contacts)}

    async def find_leader(self, deadline: Deadline) -> str:
        """Return the leader that most of the tasks share, waiting for an election if need be."""
        everyone = self.peers.values()
        clusters = collections.Counter(peer.identity.cluster_id for peer in everyone)
        ((largest, _),) = clusters.most_common(1)
        peers = {p.identity.task: p for p in everyone if p.identity.cluster_id == largest}
        leader = await self.cluster_client.find_leader([*peers.values()], deadline)
        return peers[leader].name if leader in peers else leader

    async def is_alive(self, task: str) -> bool:
        """Whether a task answers, or is connected and too busy to."""
        timeout = self.settings.liveness_timeout
        reply = await self.cluster_client.ask(self.peers[task], min(_BRIEF_SECONDS, timeout))
        if type(reply) is UnavailableError and timeout > _BRIEF_SECONDS:
            reply = await self.cluster_client.ask(self.peers[task], timeout - _BRIEF_SECONDS)
        return isinstance(reply, TaskDescription | Busy)

    @functools.cached_property
    def _is_one_cluster(self) -> bool:
        peers = self.peers.values()
        return len({p.identity.cluster_id for p in peers}) == 1 and not any(p.alias for p in peers)


def discover(
    target: Any,
    settings: Settings,
    deadline: Deadline,
    min_tasks: int | None = None,
    address_map: Mapping[str, str] | None = None,
) -> DiscoveredCluster:
    """Return the cluster once `min_tasks` of its tasks answer, or by default all."""
    cluster_client = ClusterClient(Identity(incarnation=random_id()), settings)
    forwards = _read_address_map(address_map or {})
    spec = _interpret(target)
    if not isinstance(spec, ClusterSpec):
        seeds = [_peer(address, Identity(), forwards) for address in spec]
        seed, reply = next(iter(loop.run(_await_tasks(cluster_client, seeds, 1, deadline)).items()))
        spec = decode_spec(reply.cluster)
        # This address works from here. The one in the worker's own spec may not.
        forwards[Address.parse(spec.address(reply.task))] = seed.address

    count = len(spec.tasks)
    with blame("min_tasks"):
        needed = count if min_tasks is None else whole_number(min_tasks, 1, count)
    peers = [_peer(spec.address(task), Identity(task=task), forwards) for task in spec.tasks]
    replies = loop.run(_await_tasks(cluster_client, peers, needed, deadline))
    clusters = {reply.cluster_id: peer for peer, reply in replies.items()}
    if len(clusters) > 1:
        one, other, *_ = clusters.values()
        raise FailedPreconditionError(f"{one} and {other} are in different clusters")
    (cluster_id,) = clusters
    return DiscoveredCluster(
        spec,
        cluster_client.me,
        settings,
        peers={
            task: dataclasses.replace(peer, identity=Identity(cluster_id, task))
            for task, peer in zip(spec.tasks, peers, strict=True)
        },
        device_numbers={p.identity.task: _devices(replies.get(p)) for p in peers},
        forwards=forwards,
    )


def rediscover(cluster: DiscoveredCluster, target: Any, deadline: Deadline) -> DiscoveredCluster:
    """Return another set of tasks, once the new ones have answered.

    Each may have been started from a ServerDef of its own, and have another name there.
    """
    spec = _interpret(target) if target is not None else None
    if not isinstance(spec, ClusterSpec):
        raise InvalidTypeError(f"expected a ClusterSpec or its dict, not {quoted(target)}")
    asked = {
        task: _peer(spec.address(task), Identity(), cluster.forwards, alias=task)
        for task in spec.tasks
    }
    old = [
        t for t in spec.tasks if t in cluster.peers and cluster.peers[t].address == asked[t].address
    ]
    new = [peer for task, peer in asked.items() if task not in old]
    answers = loop.run(_await_tasks(cluster.cluster_client, new, len(new), deadline))
    replies = {peer.name: reply for peer, reply in answers.items()}
    # A task that stays need not be up, but it may have been restarted from another ServerDef.
    again = loop.run(cluster.cluster_client.ask_all([asked[task] for task in old], _BRIEF_SECONDS))
    replies |= {t: r for t, r in zip(old, again, strict=True) if isinstance(r, TaskDescription)}

    peers = {task: cluster.peers.get(task, peer) for task, peer in asked.items()}
    numbers = {task: cluster.device_numbers.get(task, _devices(None)) for task in asked}
    names: dict[str, str] = {}
    for task, reply in replies.items():
        if names.setdefault(reply.incarnation, task) != task:
            raise InvalidArgumentError(f"{names[reply.incarnation]} and {task} are one worker")
        identity, alias = Identity(reply.cluster_id, reply.task), "" if reply.task == task else task
        peers[task] = dataclasses.replace(asked[task], identity=identity, alias=alias)
        numbers[task] = _devices(reply)
    return dataclasses.replace(cluster, spec=spec, peers=peers, device_numbers=numbers)


def _devices(reply: TaskDescription | None) -> list[int]:
    """A task that has not answered is sure to have only its first CPU."""
    return device_numbers(reply.cpu_count, len(reply.gpus)) if reply else [0]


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
    found = launchers.describe_for_client()
    if isinstance(found, RendezvousSpec):
        return decode_spec(rendezvous.result_of(found).cluster)
    if found is None or found.alone:
        raise FailedPreconditionError(environment.NOTHING_SET)
    spec = found.cluster
    # A bare list of addresses does not say what the job is called, so ask.
    named = found.source != "RINGLEADER_TASK" or environment.variable("RINGLEADER_JOB")
    return spec if named else [spec.address(task) for task in spec.tasks]


def _read_address_map(address_map: Mapping[str, str]) -> dict[Address, str]:
    if not isinstance(address_map, Mapping):
        raise InvalidArgumentError("address_map must be a dict from addresses to addresses")
    with blame("address_map"):
        return {Address.parse(old): str(Address.parse(new)) for old, new in address_map.items()}


def _peer(address: str, identity: Identity, forwards: dict[Address, str], alias: str = "") -> Peer:
    written = Address.parse(address)
    reachable = forwards.get(written, address)
    actual = Address.parse(reachable)
    direct = written.port in (0, actual.port) and written.is_loopback == actual.is_loopback
    return Peer(reachable, identity, forwarded=not direct, certified_host=written.host, alias=alias)


async def _await_tasks(
    cluster_client: ClusterClient, peers: list[Peer], needed: int, deadline: Deadline
) -> dict[Peer, TaskDescription]:
    latest: dict[Peer, Reply] = {peer: UnavailableError(f"{peer}: no answer") for peer in peers}

    async def poll(peer: Peer) -> None:
        for attempt in itertools.count(1):
            latest[peer] = await cluster_client.ask(peer, cluster_client.settings.liveness_timeout)
            # Not at the first failures, since a worker that is stopping also hangs up.
            if attempt % 4 == 0:
                latest[peer] = await cluster_client.explain(peer, latest[peer])
            if not isinstance(latest[peer], UnavailableError):
                return
            await asyncio.sleep(POLL_INTERVAL)

    def answers() -> dict[Peer, TaskDescription]:
        for reply in latest.values():
            # Waiting will not mend a wrong token, version or task.
            if not isinstance(reply, TaskDescription | UnavailableError):
                raise reply
        return {peer: reply for peer, reply in latest.items() if isinstance(reply, TaskDescription)}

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
