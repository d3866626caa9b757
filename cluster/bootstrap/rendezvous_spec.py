"""Where a job's rendezvous is, when its launcher gives only rank 0's address."""

import dataclasses
import hashlib

from ringleader.cluster.config.address import (
    LOOPBACK,
    Address,
    every_interface,
    is_own_name,
    leads_here,
)
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import FailedPreconditionError

# Below the ports that the kernel gives to outgoing connections, and below torchrun's defaults.
_PORTS = range(21000, 29000)
_PORTS_PER_JOB = 4


@dataclasses.dataclass(frozen=True)
class RendezvousSpec:
    """One rank's settings for a rendezvous. Rank 0 takes the first of `ports` that is free."""

    # The variable that gave the host.
    source: str
    host: str
    ports: tuple[int, ...]
    # The same on every rank, and different for other jobs as far as the launcher tells.
    job: str
    rank: int
    size: int
    # Whether the launcher says that every rank is on this host.
    one_host: bool

    @property
    def id(self) -> str:
        """What the handshake shows in place of a cluster's id."""
        return hashlib.sha256(self.job.encode(errors="surrogateescape")).hexdigest()[:16]

    def server_identity(self, port: int) -> Identity:
        """Who rank 0 is on one port, so that whoever holds another cannot pass calls on to it."""
        return Identity(self.id, incarnation=str(port))

    @property
    def loopback(self) -> str:
        """The host for ranks that are all on one machine."""
        given = Address(self.host, 0)
        return self.host if given.is_loopback and self.host.lower() != "localhost" else LOOPBACK

    @property
    def may_span_hosts(self) -> bool:
        """Whether other hosts may come although ours is "localhost".

        torch's store listens everywhere, so some operators give the real name only to the others.
        """
        local = self.host.lower() in ("localhost", LOOPBACK, "::1")
        return self.source == "MASTER_ADDR" and local and not self.one_host

    def interfaces(self, host: str, settings: Settings) -> list[str]:
        """Return the IP addresses on which rank 0 listens."""
        if self.may_span_hosts and settings.has_credentials:
            return [every_interface()]
        return Address(host, self.ports[0]).interfaces()

    def server_host(self, settings: Settings) -> str:
        """Return rank 0's host: loopback, unless other machines may take part."""
        if self.one_host or Address(self.host, 0).is_loopback:
            return self.loopback
        if settings.may_face_network:
            return self.host
        if is_own_name(self.host) or leads_here(self.host):
            return LOOPBACK
        raise FailedPreconditionError(
            f"{self.source} is {self.host}, which is not this host, and there is no token: "
            "set RINGLEADER_TOKEN on every rank, or allow it with RINGLEADER_INSECURE=1"
        )


def ports_for_master_port(master_port: int) -> tuple[int, ...]:
    """Return the ports that stand in for `MASTER_PORT`, which belongs to torch's store.

    They are not its neighbours, because those are what a host's next jobs give to their stores.
    """
    first = master_port * _PORTS_PER_JOB % len(_PORTS)
    return tuple(port for port in _PORTS[first : first + _PORTS_PER_JOB] if port != master_port)
