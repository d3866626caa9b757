"""Group formation: each member asks the leader, who answers all once all have asked.

The leader's state is only the calls that are waiting on it. If the lead moves, members ask the
new leader, and nothing needs to be handed over.
"""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import Any

import grpc

from ringleader.cluster import rpc
from ringleader.cluster.elector import Elector
from ringleader.cluster.handshake import Identity, random_id
from ringleader.cluster.survey import POLL_INTERVAL
from ringleader.core.errors import InvalidArgumentError, UnavailableError
from ringleader.proto import cluster_pb2
from ringleader.proto.cluster_pb2 import JoinProgress, JoinRequest, Member, Roster

_JOIN = cluster_pb2.DESCRIPTOR.services_by_name["Cluster"].methods_by_name["Join"]


@dataclasses.dataclass(eq=False)
class _Applicant:
    member: Member
    roster: asyncio.Future[Roster]


class Registrar:
    """The leader's side."""

    def __init__(self, me: str, elector: Elector) -> None:
        self._me = me
        self._elector = elector
        self._waiting: dict[tuple[str, ...], dict[str, _Applicant]] = {}

    async def join(self, request: JoinRequest, context: rpc.Context, sender: Identity) -> None:
        """Serve `Cluster.Join`."""
        tasks = tuple(request.tasks)
        if sender.task not in tasks:
            raise InvalidArgumentError("a task may only join a group that it belongs to")
        member = Member(task=sender.task, incarnation=sender.incarnation)
        applicant = _Applicant(member, asyncio.get_running_loop().create_future())
        waiting = self._waiting.setdefault(tasks, {})
        waiting[sender.task] = applicant
        try:
            reported = None
            while not applicant.roster.done():
                if self._elector.leader != self._me:
                    raise UnavailableError(f"{self._me} is not the leader")
                missing = [task for task in tasks if task not in waiting]
                if not missing:
                    self._form(tasks, waiting)
                elif missing != reported:
                    reported = missing
                    await context.write(JoinProgress(missing=missing))
                else:
                    await asyncio.wait([applicant.roster], timeout=4 * POLL_INTERVAL)
            await context.write(JoinProgress(roster=applicant.roster.result()))
        finally:
            if waiting.get(sender.task) is applicant:
                del waiting[sender.task]

    def _form(self, tasks: tuple[str, ...], waiting: dict[str, _Applicant]) -> None:
        roster = Roster(id=random_id(), members=[waiting[task].member for task in tasks])
        for task in tasks:
            waiting.pop(task).roster.set_result(roster)


async def apply(
    request: JoinRequest,
    elector: Elector,
    connect: Callable[[str], rpc.Channel],
    report: Callable[[list[str] | None], Any],
) -> Roster:
    """Ask whoever leads until the group forms. `report` hears who is missing, if anyone knows."""
    while True:
        if leader := elector.leader:
            async with connect(leader) as channel:
                try:
                    async for progress in channel.call(_JOIN, request):
                        if progress.HasField("roster"):
                            roster: Roster = progress.roster
                            return roster
                        report(list(progress.missing))
                except grpc.RpcError as error:
                    if not isinstance(problem := channel.peer.explain(error), UnavailableError):
                        raise problem from None
        report(None)
        await asyncio.sleep(POLL_INTERVAL / 5)
