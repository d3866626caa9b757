"""Where the ranks of a `ringleader run` listen, and what their environment tells them."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Sequence

from ringleader.cluster.bootstrap import launchers
from ringleader.cluster.config import user_secret
from ringleader.cluster.config.address import LOOPBACK, Address, is_own_name
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import blame
from ringleader.cluster.election import supervision
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.server_def import ServerDef
from ringleader.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
)
from ringleader.launch import processes

DEFAULT_PORT = 29600


@dataclasses.dataclass(frozen=True)
class JobAddresses:
    """Every rank's address, on every host."""

    addresses: list[str]
    # Left free for the program, as torchrun's MASTER_ADDR and MASTER_PORT.
    master: Address
    token: str = dataclasses.field(repr=False)
    # For each host, the port after its ranks'. The first is `master`; launchers listen on the rest.
    hosts: Sequence[Address] = ()

    @property
    def server_def(self) -> ServerDef:
        """The definition that rank 0 reads from its environment."""
        return ServerDef({"worker": self.addresses}, task_index=0)

    def local_peer(self, rank: int) -> channels.Peer:
        """Return where a rank of this host is. The host's name may be a Service's, and not do."""
        server_def, written = self.server_def, Address.parse(self.addresses[rank])
        host = written.interfaces()[0]
        local = Address(LOOPBACK if host in ("::", "0.0.0.0") else host, written.port)
        identity = Identity(server_def.cluster_id, server_def.cluster.tasks[rank])
        return channels.Peer(str(local), identity, certified_host=written.host)


def on_this_host(
    count: int, resources: contextlib.ExitStack, *, is_elastic: bool = False
) -> JobAddresses:
    """Pick loopback ports, and hold them until `resources` closes."""
    master, *ranks = (
        Address(LOOPBACK, processes.reserve_port(resources)) for _ in range(count + 1)
    )
    return JobAddresses([str(address) for address in ranks], master, _token(is_elastic))


def across(hosts: Sequence[str], per_host: int, *, is_elastic: bool) -> JobAddresses:
    """Return the ports that every host's launcher works out alike."""
    with blame("--hosts"):
        starts = _first_addresses(hosts, per_host + 1)
    settings = Settings.resolve()
    token = settings.token if len(hosts) > 1 else _token(is_elastic)
    if not (token or settings.may_face_network or starts[0].is_loopback):
        raise FailedPreconditionError("set RINGLEADER_TOKEN to the same secret on every host")
    addresses = [str(s._replace(port=s.port + i)) for s in starts for i in range(per_host)]
    spare = [start._replace(port=start.port + per_host) for start in starts]
    return JobAddresses(addresses, spare[0], token, spare)


def _token(is_elastic: bool) -> str:
    """An elastic job goes by its user's secret, so that the user's other programs can join it."""
    with contextlib.suppress(PermissionDeniedError, FailedPreconditionError):
        if (
            is_elastic
            and not Settings.resolve().token
            and user_secret.load() != user_secret._OF_THIS_PROCESS
        ):
            return ""
    return processes.token_for_children()


def _first_addresses(hosts: Sequence[str], ports_each: int) -> list[Address]:
    """Return where each host's run of ports starts."""
    firsts = [
        Address.parse(host if ":" in host.rpartition("]")[2] else f"{host}:{DEFAULT_PORT}")
        for host in hosts
    ]
    if all(is_own_name(first.host) for first in firsts):
        firsts = [first._replace(host=LOOPBACK) for first in firsts]
    if len({first.is_loopback for first in firsts}) > 1:
        raise InvalidArgumentError("other hosts cannot reach a loopback address")
    # A host that is listed again goes on from where its ports stopped.
    starts = [
        first.dialable()._replace(port=first.port + firsts[:index].count(first) * ports_each)
        for index, first in enumerate(firsts)
    ]
    for start in starts:
        if start.port + ports_each - 1 > 65535:
            raise InvalidArgumentError(f"{start} needs {ports_each} ports, and the last is 65535")
    for one, other in itertools.pairwise(sorted(starts)):
        if one.host == other.host and other.port - one.port < ports_each:
            raise InvalidArgumentError(f"{one} and {other} overlap: each needs {ports_each} ports")
    return starts


def environment(
    job: JobAddresses,
    rank: int,
    per_host: int,
    restarts: tuple[int, int] = (0, 0),
    supervisor: str = "",
) -> dict[str, str]:
    """Return the variables of a rank. `restarts` are its count of them, and the limit."""
    ours = {
        "RINGLEADER_JOIN": "",
        "RINGLEADER_CLUSTER": ",".join(job.addresses),
        "RINGLEADER_JOB": "worker",
        "RINGLEADER_TASK": rank,
        "RINGLEADER_TOKEN": job.token,
        supervision.VARIABLE: supervisor,
        "RANK": rank,
        "WORLD_SIZE": len(job.addresses),
        "GROUP_RANK": rank // per_host,
        "MASTER_ADDR": job.master.host,
        "MASTER_PORT": job.master.port,
    }
    return _inherited(rank % per_host, per_host, restarts) | {k: str(v) for k, v in ours.items()}


def joiner_environment(
    address: str,
    listed: Sequence[str],
    settings: Settings,
    index: int,
    count: int,
    restarts: tuple[int, int],
    supervisor: str,
) -> dict[str, str]:
    """Return the variables of a process that joins a job, and has no rank until it is let in."""
    variables = _inherited(index, count, restarts)
    for name in ("RINGLEADER_CLUSTER", "RINGLEADER_JOB", "RINGLEADER_TASK", "RANK", "WORLD_SIZE"):
        variables.pop(name, None)
    # `init` goes by RINGLEADER_JOIN. This is for `connect` and `ringleader status`, as in any rank.
    if listed:
        variables["RINGLEADER_CLUSTER"] = ",".join(listed)
    # With `--join PID`, the credentials are those of the job's own processes.
    variables.pop("RINGLEADER_TOKEN", None)
    variables.pop("RINGLEADER_TOKEN_FILE", None)
    if settings.token:
        variables["RINGLEADER_TOKEN"] = settings.token
    if tls := settings.tls:
        files = {"CA": tls.ca, "CERT": tls.cert, "KEY": tls.key, "NAME": tls.server_name}
        variables |= {f"RINGLEADER_TLS_{part}": value or "" for part, value in files.items()}
    return variables | {"RINGLEADER_JOIN": address, supervision.VARIABLE: supervisor}


def _inherited(local_rank: int, per_host: int, restarts: tuple[int, int]) -> dict[str, str]:
    """Return our own environment, with what any process that we start is told."""
    defaults = {"OMP_NUM_THREADS": processes.cores_each(per_host), "PYTHONUNBUFFERED": 1}
    ours = {
        **launchers.hiding_outer_jobs(),
        **processes.own_ports(local_rank),
        "RINGLEADER_RESTART_COUNT": restarts[0],
        "TORCHELASTIC_RESTART_COUNT": restarts[0],
        "TORCHELASTIC_MAX_RESTARTS": restarts[1],
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": per_host,
    }
    return {name: str(value) for name, value in {**defaults, **os.environ, **ours}.items()}
