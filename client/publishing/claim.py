"""Claim: one client's lock on a name, on every worker.

No worker keeps a directory. A publication is recorded by just the workers that hold its parts, so
it lasts exactly as long as they do, whoever leads. To use a name, a client locks it on every worker
that it can reach, and each says what it has under that name. Two clients that reach a worker in
common therefore take turns, and since all lock in one order, they cannot deadlock. A lock is an
open stream, and ends with its client.

A worker that cannot be reached is taken to be lost, and its names are free. If it was only cut off,
it may come back with a name that has been used again since. The younger publication then counts.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ringleader.client.discovery import DiscoveredCluster
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.call import AuthenticatedCall
from ringleader.core.errors import DeadlineExceededError, PeerLostError, RingleaderError
from ringleader.proto import publication_pb2
from ringleader.proto.publication_pb2 import ClaimRequest, Holding, ListRequest, Publication

_METHODS = publication_pb2.DESCRIPTOR.services_by_name["Publications"].methods_by_name
# A claim takes milliseconds. This ends one whose client has been suspended in the middle of it.
_CLAIM_SECONDS = 60.0


@dataclasses.dataclass
class Found:
    """A publication, as far as the workers that answered know it."""

    publication: Publication
    # On this process's clock.
    published_at: float
    # The client's name for each part's task, or None if the client does not use that worker.
    tasks: list[str | None]
    # The tasks that have their parts.
    holders: set[str] = dataclasses.field(default_factory=set)

    @property
    def is_whole(self) -> bool:
        """Whether every part is there."""
        return self.holders.issuperset(self.tasks)


class Survey:
    """Puts the workers' holdings together."""

    def __init__(self, cluster: DiscoveredCluster) -> None:
        # By id.
        self.found: dict[str, Found] = {}
        self._tasks = {_identity(peer): task for task, peer in cluster.peers.items()}

    def add(self, task: str, holding: Holding) -> None:
        """Take what a worker has just said."""
        if (publication := holding.publication).id not in self.found:
            tasks = [self._tasks.get((part.cluster_id, part.task)) for part in publication.parts]
            self.found[publication.id] = Found(publication, time.monotonic() - holding.age, tasks)
        self.found[publication.id].holders.add(task)

    def by_name(self) -> dict[str, Found]:
        """Return the publication that each name stands for."""
        oldest_first = sorted(self.found.values(), key=lambda found: found.published_at)
        return {found.publication.name: found for found in oldest_first}


class Claim:
    """A context manager, inside which no other client can use the name."""

    def __init__(self, cluster: DiscoveredCluster, name: str) -> None:
        self.survey = Survey(cluster)
        self.unreachable: dict[str, PeerLostError] = {}
        self._cluster, self._name = cluster, name
        self._channels = contextlib.AsyncExitStack()
        self._calls: dict[str, AuthenticatedCall] = {}

    @property
    def found(self) -> Found | None:
        """What the name stood for when it was claimed."""
        return self.survey.by_name().get(self._name)

    def __enter__(self) -> Self:
        try:
            loop.run(self._lock())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        loop.run(self._channels.aclose())

    def ask(self, requests: Mapping[str, ClaimRequest]) -> dict[str, Holding]:
        """Send each task its request, and raise the first failure once all have answered."""

        async def ask_all() -> list[Any]:
            asks = (self._ask(task, request) for task, request in requests.items())
            return await asyncio.gather(*asks, return_exceptions=True)

        replies = loop.run(ask_all())
        for reply in replies:
            if isinstance(reply, BaseException):
                raise reply
        return dict(zip(requests, replies, strict=True))

    def clear(self, tasks: Iterable[str] = ()) -> None:
        """Take the name from every worker that had it, and from `tasks`."""
        holders = set(tasks).union(*(found.holders for found in self.survey.found.values()))
        with contextlib.suppress(PeerLostError):  # Then it has gone anyway.
            self.ask(dict.fromkeys(holders, ClaimRequest(unpublish=True)))

    async def _lock(self) -> None:
        cluster = self._cluster
        # All connect at once, so that silent workers cost one timeout between them.
        for task in sorted(cluster.peers, key=lambda task: _identity(cluster.peers[task])):
            channel = channels.Channel(cluster.peers[task], cluster.me, cluster.settings)
            self._channels.push_async_callback(channel.close)
            self._calls[task] = channel.call(_METHODS["Claim"], timeout=_timeout(cluster))
        for task in self._calls:
            try:
                holding = await self._ask(task, ClaimRequest(name=self._name))
            except PeerLostError as error:
                self.unreachable[task] = error.reworded()
            else:
                if holding.HasField("publication"):
                    self.survey.add(task, holding)

    async def _ask(self, task: str, request: ClaimRequest) -> Holding:
        if task in self.unreachable:
            raise self.unreachable[task].reworded()
        call, peer = self._calls[task], self._cluster.peers[task]
        with contextlib.suppress(*channels.STREAM_ERRORS):  # The read says why.
            await call.write(request)
        loop.raise_if_cancelled()
        try:
            reply = await call.read()
        except channels.STREAM_ERRORS as error:
            raise _explain(peer, error) from None
        if not isinstance(reply, Holding):
            raise peer.lost()
        return reply


async def survey(
    cluster: DiscoveredCluster, tasks: Iterable[str], timeout: float | None = None
) -> tuple[Survey, list[RingleaderError]]:
    """Ask tasks for all that they hold, with no lock. Also return why any did not say."""
    result, problems = Survey(cluster), []

    async def ask(task: str) -> None:
        peer, limit = cluster.peers[task], timeout or _timeout(cluster)
        async with channels.Channel(peer, cluster.me, cluster.settings) as channel:
            request, has_more = ListRequest(), True
            while has_more:
                try:
                    page = await channel.call(_METHODS["List"], request, timeout=limit)
                except channels.STREAM_ERRORS as error:
                    problems.append(_explain(peer, error))
                    return
                has_more = page.has_more
                for holding in page.holdings:
                    result.add(task, holding)
                    request.after = holding.publication.name

    await asyncio.gather(*map(ask, tasks))
    return result, problems


def _identity(peer: channels.Peer) -> tuple[str, str]:
    return peer.identity.cluster_id, peer.identity.task


def _timeout(cluster: DiscoveredCluster) -> float:
    return _CLAIM_SECONDS + cluster.settings.liveness_timeout


def _explain(peer: channels.Peer, error: BaseException) -> RingleaderError:
    if isinstance(problem := peer.lost(error), DeadlineExceededError):
        return problem.reworded(
            f"{peer} did not say in time what it has published: it is too busy, or a client that "
            "is using the same name stands still"
        )
    return problem
