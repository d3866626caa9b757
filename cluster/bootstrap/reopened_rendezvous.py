"""Rank 0's side of a rendezvous whose job is running: it gives a restarted rank its old task."""

from collections.abc import Callable

from ringleader.cluster.bootstrap.rendezvous_job import RendezvousJob
from ringleader.cluster.bootstrap.rendezvous_service import RendezvousServer
from ringleader.cluster.config import moves
from ringleader.cluster.config.moves import Moves
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import AlreadyExistsError, FailedPreconditionError
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.rendezvous_pb2 import RendezvousRequest

# A rank's earlier process is taken to be gone if it is silent for this long.
_SILENCE_SECONDS = 2.0


class ReopenedRendezvous(RendezvousServer):
    """Gives `learn` each move that it makes or hears of, which must add it to the job's."""

    def __init__(
        self, job: RendezvousJob, client: ClusterClient, learn: Callable[[Moves], None]
    ) -> None:
        self._job, self._client, self._learn = job, client, learn
        super().__init__(job.spec, job.host, client.settings)

    async def stop(self) -> None:
        """Free the port."""
        await self._stop(None)

    async def _meet(
        self, request: RendezvousRequest, context: channels.Context, sender: Identity
    ) -> None:
        job = self._job
        if not request.HasField("job"):
            move = job.next_move(request.rank, self._origin(request, context), request.host_id)
            task = job.cluster.tasks[request.rank]
            # They are equal if the rank is trying again.
            if move.address != job.address(task):
                await self._refuse_if_alive(request.rank, task)
                self._learn({task: move})
        elif request.job.cluster_id == job.cluster_id:
            self._learn(moves.decode(request.job.moves))
        else:
            raise FailedPreconditionError("this rank 0 is in another job")
        await context.write(job.encode())

    async def _refuse_if_alive(self, rank: int, task: str) -> None:
        peer = channels.Peer(self._job.address(task), Identity(self._job.cluster_id, task))
        if isinstance(await self._client.ask(peer, _SILENCE_SECONDS), TaskDescription | Busy):
            raise AlreadyExistsError(
                f"another process, at {peer.address}, is running as rank {rank}: stop it first"
            )
