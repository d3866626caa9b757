"""Turns one address into a whole cluster: every rank calls rank 0, which answers once all have.

A process joins a rendezvous once and remembers the result, so from then on its launcher is like
one that listed every address. A restarted rank meets in the same way, and is told of the running
job: see `membership/restarts.py`.
"""

import asyncio
import atexit
import contextlib
import errno
import socket
import sys
import threading
from typing import cast

from ringleader.cluster.bootstrap.rendezvous_job import RendezvousJob
from ringleader.cluster.bootstrap.rendezvous_service import SERVICE, RendezvousService
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config import moves
from ringleader.cluster.config.address import LOOPBACK, Address, hold_port, host_id, is_own_name
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import ClusterSpec, blame, encode_spec
from ringleader.cluster.rpc import channels, forking, loop
from ringleader.cluster.rpc.backoff import Backoff
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    RingleaderError,
    UnauthenticatedError,
)
from ringleader.core.text import listing
from ringleader.proto.rendezvous_pb2 import RendezvousReply, RendezvousRequest
from ringleader.proto.server_def_pb2 import ServerDef

_LONGEST_PAUSE = 0.5
_MEET = SERVICE.methods_by_name["Meet"]
# Waiting will not fix a wrong token, version, size or rank. Anything else may be another job
# on the port, or a rank 0 that is not up yet.
_REFUSALS = (
    UnauthenticatedError,
    FailedPreconditionError,
    InvalidArgumentError,
    AlreadyExistsError,
)

_lock = threading.Lock()
_results: dict[RendezvousSpec, ServerDef] = {}
# By cluster id and rank.
_jobs: dict[tuple[str, int], RendezvousJob] = {}


def join_once(spec: RendezvousSpec, settings: Settings, deadline: Deadline) -> ServerDef:
    """Return this rank's definition, from the rendezvous or from an earlier call."""
    with _lock:
        if spec not in _results:
            with contextlib.ExitStack() as held:
                if spec.rank == 0:
                    _lock_rank_zero(spec, held)
                _results[spec] = join(spec, settings, deadline)
                atexit.register(held.pop_all().close)
        return _results[spec]


def _lock_rank_zero(spec: RendezvousSpec, until: contextlib.ExitStack) -> None:
    """Be this host's only rank 0 of this rendezvous, since other ranks could not tell two apart.

    A port cannot show that, as rank 0 passes over one that is taken and frees its own. A name
    among Linux's abstract sockets has one owner, and goes with its process.
    """
    name = f"ringleader-rendezvous-{spec.id}-{Address(spec.loopback, spec.ports[0])}"
    if sys.platform != "linux" or name in forking.listening.values():
        return
    lock = until.enter_context(socket.socket(socket.AF_UNIX))
    try:
        lock.bind(f"\0{name}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        port = "MASTER_PORT" if spec.source == "MASTER_ADDR" else f"port in {spec.source}"
        raise AlreadyExistsError(
            f"another process on this host has already come as rank 0 with the same {port}: "
            "give each job its own"
        ) from None
    forking.listening[lock] = name
    until.callback(forking.listening.pop, lock)


def join(spec: RendezvousSpec, settings: Settings, deadline: Deadline) -> ServerDef:
    """Return this rank's definition, once every rank has come."""
    host = spec.server_host(settings)
    # Now, since a call that could not read the user's secret would be tried again and again.
    _ = settings.required_secret
    with contextlib.ExitStack() as held, blame(spec.source):
        result = loop.run(_RendezvousClient(spec, host, hold_port(held), settings).run(deadline))
        job = _jobs[result.cluster_id, spec.rank] = RendezvousJob.decode(spec, host, result)
        # A worker may start on the port at any time, and more than once.
        atexit.register(held.pop_all().close)
    return ServerDef(
        cluster=encode_spec(job.cluster),
        job_name="worker",
        task_index=spec.rank,
        cluster_id=result.cluster_id,
    )


def job_of(cluster_id: str, rank: int) -> RendezvousJob | None:
    """Return a task's job, if this process got the task from a rendezvous."""
    return _jobs.get((cluster_id, rank))


async def remind(job: RendezvousJob, settings: Settings, timeout: float) -> moves.Moves:
    """Tell rank 0 of a running job, in case it has restarted, and return the known moves."""
    spec, heard = job.spec, dict(job.moves)
    request = RendezvousRequest(rank=spec.rank, size=spec.size, job=job.encode())
    host = job.host

    async def call(port: int) -> None:
        address = Address(LOOPBACK if is_own_name(host) else host, port)
        peer = channels.Peer(str(address), spec.server_identity(port))
        async with channels.Channel(peer, Identity(spec.id), settings) as channel:
            with contextlib.suppress(*channels.STREAM_ERRORS):
                async for reply in channel.call(_MEET, request, timeout=timeout):
                    moves.merge(heard, moves.decode(reply.moves))

    await asyncio.gather(*map(call, spec.ports))
    return heard


def result_of(spec: RendezvousSpec) -> ServerDef:
    """Return the result of a rendezvous that this process has joined, with any moves since."""
    if spec not in _results:
        raise FailedPreconditionError(
            f"{spec.source} says only where ranks meet: call init first, "
            "or connect to a worker's address"
        )
    job = _jobs[_results[spec].cluster_id, spec.rank]
    cluster = ClusterSpec({"worker": [*map(job.address, job.cluster.tasks)]})
    return ServerDef(cluster=encode_spec(cluster))


class _RendezvousClient:
    """One rank's calls to rank 0. Rank 0 makes them too, to its own service."""

    def __init__(self, spec: RendezvousSpec, host: str, port: int, settings: Settings) -> None:
        self._spec = spec
        self._host = host
        self._settings = settings
        self._me = Identity(spec.id, incarnation=random_id())
        self._request = RendezvousRequest(
            rank=spec.rank, size=spec.size, host_id=host_id(), port=port
        )
        self._missing: list[int] = []
        self._problems: dict[int, RingleaderError] = {}
        # Where rank 0 last answered.
        self._port = spec.ports[0]

    async def run(self, deadline: Deadline) -> RendezvousReply:
        host, ports = self._host, self._spec.ports
        async with contextlib.AsyncExitStack() as hosting:
            if self._spec.rank == 0:
                service = RendezvousService(self._spec, host, self._settings)
                hosting.push_async_callback(service.stop)
                # A second rank 0 finds the first on a port that it had to pass over.
                ports = ports[: ports.index(service.port) + 1]
                if service.interfaces != [host] and not Address(host, 0).is_loopback:
                    host = LOOPBACK
            elif is_own_name(host):
                # For a name rank 0 listens everywhere, and here the name may not resolve.
                host = LOOPBACK
            calls = [asyncio.create_task(self._keep_calling(Address(host, p))) for p in ports]
            hosting.push_async_callback(loop.cancel, *calls)
            done, _ = await asyncio.wait(
                calls, timeout=deadline.remaining, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                raise DeadlineExceededError(f"no group after {deadline}: {self._explain_timeout()}")
            return done.pop().result()

    async def _keep_calling(self, address: Address) -> RendezvousReply:
        peer = channels.Peer(str(address), self._spec.server_identity(address.port))
        backoff = Backoff()
        while True:
            async with channels.Channel(peer, self._me, self._settings) as channel:
                try:
                    async for reply in channel.call(_MEET, self._request):
                        if reply.addresses:
                            return cast(RendezvousReply, reply)
                        self._missing, self._port = list(reply.missing), address.port
                        self._problems.pop(address.port, None)
                except channels.STREAM_ERRORS as error:
                    problem = self._problems[address.port] = peer.explain(error)
                    if isinstance(problem, _REFUSALS):
                        raise problem from None
            await asyncio.sleep(min(backoff.pause, _LONGEST_PAUSE))

    def _explain_timeout(self) -> str:
        problem = self._problems.get(self._port)
        if not self._missing:
            cause = problem or f"{Address(self._host, self._port)}: no answer"
            return f"rank 0 did not come; cannot reach {cause}"
        text = f"rank{'s' * (len(self._missing) > 1)} {listing(self._missing)} did not come"
        if problem:
            return f"{text}, and rank 0 has left"
        if self._spec.may_span_hosts:
            shut = not self._settings.has_credentials
        else:
            local = self._spec.one_host or Address(self._spec.host, 0).is_loopback
            shut = not (local or self._settings.may_face_network)
        return f"{text}; other hosts can only with RINGLEADER_TOKEN set" if shut else text
