"""Where the ranks of a `ringleader run` listen, and what their environment tells them."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Sequence

from ringleader.cluster.bootstrap import launchers
from ringleader.cluster.config.address import LOOPBACK, Address, is_own_name
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import blame
from ringleader.cluster.election import supervision
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError
from ringleader.launch import processes

DEFAULT_PORT = 29600


@dataclasses.dataclass(frozen=True)
class JobAddresses:
    """Every rank's address, on every host."""

    addresses: list[str]
    # Left free for the program, as torchrun's MASTER_ADDR and MASTER_PORT.
    master: Address
    token: str = dataclasses.field(repr=False)


def on_this_host(count: int, resources: contextlib.ExitStack) -> JobAddresses:
    """Pick loopback ports, and hold them until `resources` closes."""
    master, *ranks = (
        Address(LOOPBACK, processes.reserve_port(resources)) for _ in range(count + 1)
    )
    return JobAddresses([str(address) for address in ranks], master, processes.token_for_children())


def across(hosts: Sequence[str], per_host: int) -> JobAddresses:
    """Launchers do not talk to each other, so each works out the same ports."""
    with blame("--hosts"):
        starts = _first_addresses(hosts, per_host + 1)
    settings = Settings.resolve()
    token = settings.token if len(hosts) > 1 else processes.token_for_children()
    if not (token or settings.may_face_network or starts[0].is_loopback):
        raise FailedPreconditionError("set RINGLEADER_TOKEN to the same secret on every host")
    addresses = [str(s._replace(port=s.port + i)) for s in starts for i in range(per_host)]
    return JobAddresses(addresses, starts[0]._replace(port=starts[0].port + per_host), token)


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
    job: JobAddresses, rank: int, per_host: int, restarts: int = 0, supervisor: str = ""
) -> dict[str, str]:
    """Return the variables of a rank that has been restarted `restarts` times."""
    defaults = {"OMP_NUM_THREADS": processes.cores_each(per_host), "PYTHONUNBUFFERED": 1}
    ours = {
        **launchers.hiding_outer_jobs(),
        "RINGLEADER_CLUSTER": ",".join(job.addresses),
        "RINGLEADER_JOB": "worker",
        "RINGLEADER_TASK": rank,
        "RINGLEADER_TOKEN": job.token,
        "RINGLEADER_RESTART_COUNT": restarts,
        supervision.VARIABLE: supervisor,
        "TORCHELASTIC_RESTART_COUNT": restarts,
        "RANK": rank,
        "WORLD_SIZE": len(job.addresses),
        "LOCAL_RANK": rank % per_host,
        "LOCAL_WORLD_SIZE": per_host,
        "GROUP_RANK": rank // per_host,
        "MASTER_ADDR": job.master.host,
        "MASTER_PORT": job.master.port,
    }
    variables = {**defaults, **os.environ, **processes.own_ports(rank % per_host), **ours}
    return {name: str(value) for name, value in variables.items()}
