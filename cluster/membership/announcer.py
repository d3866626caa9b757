"""Makes an unlisted task known to the leader, which dials only the tasks that it knows."""

import asyncio
from collections.abc import Callable

from ringleader.cluster.config import moves
from ringleader.cluster.config.spec import ClusterSpec, worlds
from ringleader.cluster.election.follower import Follower
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient, Refused, Reply, unreachable
from ringleader.core.deadline import Deadline
from ringleader.core.errors import RingleaderError, UnauthenticatedError, UnavailableError
from ringleader.proto import cluster_pb2
from ringleader.proto.cluster_pb2 import TaskDescription

_ANNOUNCE = cluster_pb2.DESCRIPTOR.services_by_name["Cluster"].methods_by_name["Announce"]
_PAUSE_SECONDS = 0.25
# How long to wait for a task's answer. The leader's takes a call of its own.
ASK_SECONDS = 1.0


class Announcer:
    """`peer` says where each `listed` task is. Use it on the event loop."""

    def __init__(
        self,
        address: str,
        listed: ClusterSpec,
        client: ClusterClient,
        peer: Callable[[str], channels.Peer],
        learn: Callable[[moves.Moves], None],
    ) -> None:
        self.follower = Follower()
        # Why the leader did not take the last announcement, if it did not.
        self.problem: RingleaderError | None = None
        self._request = cluster_pb2.AnnounceRequest(address=address)
        self._tasks, self._world = listed.tasks, worlds(listed)[0]
        self._client = client
        self._peer = peer
        self._learn = learn
        # If another job's task answered for the cluster, the world's may not have started yet.
        self._has_seen_world = len(self._world) == len(self._tasks)
        self._silence = Deadline(client.settings.liveness_timeout)

    async def run(self, *, needs_running_job: bool) -> None:
        """Announce until cancelled, since any leader may be new, or may have given this task up."""
        self._silence = Deadline(self._silence.timeout)
        while True:
            leader = self.follower.leader
            if leader and await self._announce(leader) and leader in self._world:
                self._note_world_is_alive()
            else:
                answers = await self._client.ask_all(map(self._peer, self._tasks), ASK_SECONDS)
                if needs_running_job:
                    self._check_world(dict(zip(self._tasks, answers, strict=True)))
                self._follow([each for each in answers if isinstance(each, TaskDescription)])
            if self.follower.leader in (None, leader):
                await asyncio.sleep(_PAUSE_SECONDS)

    def _follow(self, descriptions: list[TaskDescription]) -> None:
        self.follower.leader = None
        for each in descriptions:
            self._learn(moves.decode(each.moves))
            # Followers go on naming a dead leader for a while, so only a task's own word counts.
            if each.leader == each.task:
                self.follower.leader, self.follower.term = each.task, each.term

    def _check_world(self, replies: dict[str, Reply]) -> None:
        world = [replies[task] for task in self._world]
        has_exited = all(isinstance(reply, Refused) for reply in world)
        if any(isinstance(reply, TaskDescription | Busy) for reply in world):
            self._note_world_is_alive()
        elif self._has_seen_world and (has_exited or self._silence.expired):
            raise UnavailableError(f"the job ended before it let this task in{unreachable(world)}")

    def _note_world_is_alive(self) -> None:
        self._silence, self._has_seen_world = Deadline(self._silence.timeout), True

    async def _announce(self, leader: str) -> bool:
        reply = await self._client.query(
            self._peer(leader), _ANNOUNCE, self._request, 3 * ASK_SECONDS
        )
        if isinstance(reply, UnauthenticatedError):
            raise reply
        self.problem = reply if isinstance(reply, RingleaderError) else None
        return not self.problem
