"""How a rank reaches the `ringleader run` that started it.

With `--min-size`, a launcher that has every rank on its host sees each of them exit. So it can name
the leader and be the only voter, and the job needs no majority.
"""

import asyncio
import dataclasses
import json
import time
from collections.abc import Callable

from ringleader.cluster.config.environment import variable
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.election.vote import Timing
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.server_def import ServerDef
from ringleader.core.errors import InvalidArgumentError
from ringleader.proto import supervisor_pb2

SERVICE = supervisor_pb2.DESCRIPTOR.services_by_name["Supervisor"]
VARIABLE = "RINGLEADER_SUPERVISOR"
# What the launcher is called where a task's name would go.
LAUNCHER = "the-launcher"


@dataclasses.dataclass(frozen=True)
class SupervisorInfo:
    """What a launcher tells its ranks about itself."""

    address: str
    cluster_id: str
    # The launcher's own, since a job with certificates may have no token.
    secret: str = dataclasses.field(repr=False)
    # 0 without `--min-size`.
    min_size: int
    elects: bool

    @classmethod
    def find(cls, server_def: ServerDef) -> "SupervisorInfo | None":
        """Return the launcher of this task's cluster. A rank may start clusters of its own."""
        try:
            found = cls(**json.loads(text)) if (text := variable(VARIABLE)) else None
        except (ValueError, TypeError):
            raise InvalidArgumentError(f"{VARIABLE} is for `ringleader run` to set") from None
        return found if found and found.cluster_id == server_def.cluster_id else None

    @property
    def peer(self) -> channels.Peer:
        """Where the launcher is."""
        return channels.Peer(self.address, Identity(self.cluster_id, LAUNCHER))

    def settings(self, own: Settings) -> Settings:
        """Return how to call the launcher, which is on loopback and has no certificate."""
        return dataclasses.replace(own, token=self.secret, tls=None)

    def encode(self) -> str:
        """Return the value of `VARIABLE`."""
        return json.dumps(dataclasses.asdict(self))


def is_restarted(server_def: ServerDef) -> bool:
    """Whether a launcher started this task again, and left the others running."""
    restarts, launcher = variable("RINGLEADER_RESTART_COUNT"), SupervisorInfo.find(server_def)
    return restarts not in ("", "0") and bool(launcher and launcher.min_size)


class LauncherElector:
    """The `LeaderElector` that is a launcher. Its lease is shorter than its promise."""

    voters = (LAUNCHER,)
    no_leader_reason = "the launcher has named none"

    def __init__(
        self,
        me: str,
        timing: Timing,
        connect: Callable[[str], channels.Channel],
        on_change: Callable[[], None],
    ) -> None:
        self.term = 0
        self.retired: frozenset[str] = frozenset()
        self._me, self._timing = me, timing
        self._leader, self._good_until = "", 0.0
        self._on_change = on_change
        self._renewing = loop.spawn(self._renew(connect))

    @property
    def leader(self) -> str | None:
        """See `LeaderElector.leader`."""
        return self._leader if self._leader and time.monotonic() < self._good_until else None

    @property
    def is_elected(self) -> bool:
        """See `LeaderElector.is_elected`."""
        return self.leader == self._me

    async def resign(self) -> None:
        """See `LeaderElector.resign`. The launcher hands the lead on as soon as we exit."""
        await self.close()
        self._leader = ""
        self._on_change()

    async def close(self) -> None:
        """See `LeaderElector.close`."""
        await loop.cancel(self._renewing)

    async def _renew(self, connect: Callable[[str], channels.Channel]) -> None:
        method, request = SERVICE.methods_by_name["Renew"], supervisor_pb2.RenewRequest()
        while True:
            async with connect(LAUNCHER) as channel:
                try:
                    while True:
                        asked_at = time.monotonic()
                        reply = await channel.call(method, request)
                        self._leader, self._good_until = reply.leader, asked_at + self._timing.lease
                        self.term, self.retired = reply.term, frozenset(reply.retired)
                        self._on_change()
                        await asyncio.sleep(self._timing.unit / (1 if reply.leader else 4))
                except channels.STREAM_ERRORS:
                    self._on_change()
            await asyncio.sleep(self._timing.unit)
