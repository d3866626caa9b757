"""Turns one address into a whole cluster: every rank calls rank 0, which answers once all have.

A process attends a meeting once and remembers the outcome, so from then on its launcher is like
one that listed every address.
"""

import asyncio
import atexit
import contextlib
import errno
import socket
import sys
import threading

from ringleader.cluster.bootstrap.meeting import Meeting
from ringleader.cluster.bootstrap.reception import SERVICE, Reception
from ringleader.cluster.config.address import LOOPBACK, Address, hold_port, host_id, is_own_name
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import ClusterSpec, blame, encode_spec
from ringleader.cluster.rpc import channels, forking, loop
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
from ringleader.proto.rendezvous_pb2 import Arrival, Attendance
from ringleader.proto.server_def_pb2 import ServerDef

_MEET = SERVICE.methods_by_name["Meet"]
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
# Waiting will not mend a wrong token, version, size or rank. Anything else may be a stranger
# on the port, or a rank 0 that is not up yet.
_REFUSALS = (
    UnauthenticatedError,
    FailedPreconditionError,
    InvalidArgumentError,
    AlreadyExistsError,
)

_lock = threading.Lock()
_outcomes: dict[Meeting, ServerDef] = {}


def attend(meeting: Meeting, settings: Settings, deadline: Deadline) -> ServerDef:
    """Return this rank's definition, meeting the others unless this process already has."""
    with _lock:
        if meeting not in _outcomes:
            with contextlib.ExitStack() as held:
                if meeting.rank == 0:
                    _claim(meeting, held)
                _outcomes[meeting] = meet(meeting, settings, deadline)
                atexit.register(held.pop_all().close)
        return _outcomes[meeting]


def _claim(meeting: Meeting, until: contextlib.ExitStack) -> None:
    """Be this host's only rank 0 of such a meeting, since other ranks could not tell two apart.

    A port cannot show that, as rank 0 passes over one that is taken and frees its own. A name
    among Linux's abstract sockets has one owner, and goes with its process.
    """
    name = f"ringleader-meeting-{meeting.id}-{Address(meeting.loopback, meeting.ports[0])}"
    if sys.platform != "linux" or name in forking.listening.values():
        return
    claim = until.enter_context(socket.socket(socket.AF_UNIX))
    try:
        claim.bind(f"\0{name}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        port = "MASTER_PORT" if meeting.source == "MASTER_ADDR" else f"port in {meeting.source}"
        raise AlreadyExistsError(
            f"another process on this host has already come as rank 0 with the same {port}: "
            "give each job its own"
        ) from None
    forking.listening[claim] = name
    until.callback(forking.listening.pop, claim)


def meet(meeting: Meeting, settings: Settings, deadline: Deadline) -> ServerDef:
    """Return this rank's definition, once every rank has come."""
    host = meeting.venue(settings)
    # Now, since a call that could not read the user's secret would be tried again and again.
    _ = settings.required_secret
    with contextlib.ExitStack() as held, blame(meeting.source):
        outcome = loop.run(_Visit(meeting, host, hold_port(held), settings).make(deadline))
        cluster = encode_spec(ClusterSpec({"worker": list(outcome.addresses)}))
        # A worker may start on the port at any time, and more than once.
        atexit.register(held.pop_all().close)
    return ServerDef(
        cluster=cluster, job_name="worker", task_index=meeting.rank, cluster_id=outcome.cluster_id
    )


def recall(meeting: Meeting) -> ServerDef:
    """Return the outcome of a meeting that this process has attended."""
    if meeting not in _outcomes:
        raise FailedPreconditionError(
            f"{meeting.source} says only where ranks meet: call init first, "
            "or connect to a worker's address"
        )
    return _outcomes[meeting]


class _Visit:
    """One rank's calls to rank 0. Rank 0 makes them too, to its own reception."""

    def __init__(self, meeting: Meeting, host: str, port: int, settings: Settings) -> None:
        self._meeting = meeting
        self._host = host
        self._settings = settings
        self._me = Identity(meeting.id, incarnation=random_id())
        self._arrival = Arrival(rank=meeting.rank, size=meeting.size, host_id=host_id(), port=port)
        self._missing: list[int] = []
        self._problems: dict[int, RingleaderError] = {}
        # Where rank 0 last answered.
        self._port = meeting.ports[0]

    async def make(self, deadline: Deadline) -> Attendance:
        host, ports = self._host, self._meeting.ports
        async with contextlib.AsyncExitStack() as hosting:
            if self._meeting.rank == 0:
                reception = Reception(self._meeting, host, self._settings)
                hosting.push_async_callback(reception.stop)
                # A second rank 0 finds the first on a port that it had to pass over.
                ports = ports[: ports.index(reception.port) + 1]
                if reception.interfaces != [host] and not Address(host, 0).is_loopback:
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
                raise DeadlineExceededError(f"no group after {deadline}: {self._diagnosis()}")
            return done.pop().result()

    async def _keep_calling(self, address: Address) -> Attendance:
        peer, pause = (
            channels.Peer(str(address), self._meeting.reception_at(address.port)),
            _FIRST_PAUSE,
        )
        while True:
            async with channels.Channel(peer, self._me, self._settings) as channel:
                try:
                    async for attendance in channel.call(_MEET, self._arrival):
                        if attendance.addresses:
                            outcome: Attendance = attendance
                            return outcome
                        self._missing, self._port = list(attendance.missing), address.port
                        self._problems.pop(address.port, None)
                except channels.STREAM_ERRORS as error:
                    problem = self._problems[address.port] = peer.explain(error)
                    if isinstance(problem, _REFUSALS):
                        raise problem from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _diagnosis(self) -> str:
        problem = self._problems.get(self._port)
        if not self._missing:
            cause = problem or f"{Address(self._host, self._port)}: no answer"
            return f"rank 0 did not come; cannot reach {cause}"
        text = f"rank{'s' * (len(self._missing) > 1)} {listing(self._missing)} did not come"
        if problem:
            return f"{text}, and rank 0 has left"
        if self._meeting.may_be_known_by_another_name:
            shut = not self._settings.has_credentials
        else:
            local = self._meeting.one_host or Address(self._meeting.host, 0).is_loopback
            shut = not (local or self._settings.may_face_network)
        return f"{text}; other hosts can only with RINGLEADER_TOKEN set" if shut else text
