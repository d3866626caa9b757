"""What a rendezvous has told one rank, and where the ranks have moved since."""

import dataclasses
import time

from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config import moves
from ringleader.cluster.config.address import Address, host_id, own_ip_towards
from ringleader.cluster.config.moves import Move
from ringleader.cluster.config.spec import ClusterSpec
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.rendezvous_pb2 import RendezvousReply


@dataclasses.dataclass(frozen=True)
class RendezvousJob:
    """`cluster` is as it was at the time. `moves` grows, and outlasts the process's workers."""

    spec: RendezvousSpec
    # Rank 0's, as `RendezvousSpec.server_host` found it.
    host: str
    cluster_id: str
    cluster: ClusterSpec
    moves: dict[str, Move]

    @classmethod
    def decode(cls, spec: RendezvousSpec, host: str, reply: RendezvousReply) -> "RendezvousJob":
        """Invert `encode`."""
        cluster = ClusterSpec({"worker": list(reply.addresses)})
        return cls(spec, host, reply.cluster_id, cluster, moves.decode(reply.moves))

    def encode(self) -> RendezvousReply:
        """Return a rendezvous's last message."""
        return RendezvousReply(
            addresses=map(self.address, self.cluster.tasks),
            cluster_id=self.cluster_id,
            moves=moves.encode(self.moves),
        )

    def address(self, task: str) -> str:
        """Return where a task is now."""
        return self.moves[task].address if task in self.moves else self.cluster.address(task)

    def next_move(self, rank: int, origin: Address, its_host_id: str) -> Move:
        """Return the move of a restarted rank that has called from `origin`. It is for rank 0."""
        tasks = self.cluster.tasks
        addresses = (Address.parse(self.address(task)) for task in tasks)
        remote = next((address for address in addresses if not address.is_loopback), None)
        if its_host_id == host_id():
            here = own_ip_towards(remote, self.spec.host) if remote else self.spec.loopback
            origin = origin._replace(host=here)
        elif not remote:
            raise FailedPreconditionError(
                f"the job began on one host and listens on loopback: restart rank {rank} there"
            )
        # By the clock, since an earlier rank 0 may have made a move that we have not heard of.
        last = self.moves.get(tasks[rank], Move(0, ""))
        return Move(max(last.number + 1, time.time_ns()), str(origin))
