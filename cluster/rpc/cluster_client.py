"""Asks tasks who they are and whom they follow."""

import asyncio
from collections.abc import Iterable
from typing import Any, TypeAlias

from google.protobuf.descriptor import MethodDescriptor

from ringleader.cluster.config import tls
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.disconnects import Disconnect, classify
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    DeadlineExceededError,
    RingleaderError,
    UnauthenticatedError,
    UnavailableError,
)
from ringleader.core.text import listing, printable
from ringleader.proto import cluster_pb2
from ringleader.proto.cluster_pb2 import TaskDescription

Reply: TypeAlias = TaskDescription | RingleaderError

POLL_INTERVAL = 0.05
# How long an error may be held up by asking others for its explanation.
DIAGNOSIS_TIMEOUT = 0.5
_DESCRIBE = cluster_pb2.DESCRIPTOR.services_by_name["Cluster"].methods_by_name["Describe"]


class Busy(UnavailableError):
    """A task is alive, since its gRPC answers, but its Python does not."""


class Refused(UnavailableError):
    """A task's host says that nothing listens on its port."""


class HungUp(UnavailableError):
    """A task accepted the connection and then closed it."""


_ERRORS = {Disconnect.REFUSED: Refused, Disconnect.CLOSED: HungUp, Disconnect.RESET: HungUp}


class ClusterClient:
    """Asks one question on each connection. Use it on the event loop."""

    def __init__(self, me: Identity, settings: Settings) -> None:
        self.me = me
        self.settings = settings

    async def ask(self, peer: channels.Peer, timeout: float) -> Reply:
        """Return a task's description, or the reason that there is none."""
        reply: Reply = await self.query(peer, _DESCRIBE, cluster_pb2.DescribeRequest(), timeout)
        return reply

    async def query(
        self, peer: channels.Peer, method: MethodDescriptor, request: Any, timeout: float
    ) -> Any:
        """Return the answer to any unary call, or the reason that there is none."""
        async with channels.Channel(peer, self.me, self.settings) as channel:
            try:
                return await channel.call(method, request, timeout=timeout)
            except channels.STREAM_ERRORS as error:
                problem = peer.explain(error)
                if (cause := classify(error)) in _ERRORS:
                    return _ERRORS[cause](str(problem))
                if not isinstance(problem, DeadlineExceededError):
                    return problem
                if channel.connected:
                    return Busy(f"{peer}: alive, but too busy to answer; it may hold the GIL")
                return UnavailableError(f"{peer}: no answer")

    async def explain(self, peer: channels.Peer, reply: Reply) -> Reply:
        """Return `reply`, or if the task hung up on us because of TLS, an error that says so."""
        if not isinstance(reply, HungUp):
            return reply
        address, files = Address.parse(peer.address), self.settings.tls
        name = peer.certified_name(files) if files else address.host
        reason = await asyncio.to_thread(tls.explain_hang_up, address, files, name)
        return UnauthenticatedError(f"{peer}: {reason}") if reason else reply

    async def ask_all(self, peers: Iterable[channels.Peer], timeout: float) -> list[Reply]:
        """Ask several tasks at once."""
        return await asyncio.gather(*(self.ask(peer, timeout) for peer in peers))

    async def find_leader(self, peers: list[channels.Peer], deadline: Deadline) -> str:
        """Return the leader, waiting for an election if need be."""
        known = {peer.identity.task for peer in peers}
        found: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        problems: dict[channels.Peer, Reply] = {
            p: UnavailableError(f"{p}: no answer") for p in peers
        }

        async def poll(peer: channels.Peer) -> None:
            while not found.done():
                reply = problems[peer] = await self.ask(peer, self.settings.liveness_timeout)
                # Followers go on naming a dead leader for a while, so take only its own word,
                # unless it is a task that we cannot ask.
                if isinstance(reply, TaskDescription) and reply.leader and not found.done():
                    sure = reply.leader == reply.task or reply.leader not in known
                    if sure:
                        found.set_result(reply.leader)
                await asyncio.sleep(POLL_INTERVAL * max(1, len(peers) / 8))

        polls = [loop.spawn(poll(peer)) for peer in peers]
        try:
            await asyncio.wait([found], timeout=deadline.remaining)
        finally:
            await loop.cancel(*polls)
        if not found.done():
            heard = (
                r.no_leader_reason for r in problems.values() if isinstance(r, TaskDescription)
            )
            reason = printable(next(filter(None, heard), "no task answers for one"))
            raise DeadlineExceededError(
                f"no leader after {deadline}: {reason}{unreachable(problems.values())}"
            )
        return found.result()


def unreachable(replies: Iterable[Reply]) -> str:
    """Return a clause that lists the failures among `replies`, or nothing."""
    problems = [reply for reply in replies if isinstance(reply, RingleaderError)]
    return f"; cannot reach {listing(problems)}" if problems else ""
