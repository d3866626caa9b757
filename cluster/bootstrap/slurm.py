"""Works out every task's address from the variables that `srun` sets, with no communication."""

import re

from ringleader.cluster.bootstrap import host_list
from ringleader.cluster.config.address import LOOPBACK, Address
from ringleader.cluster.config.environment import first_set, number, variable
from ringleader.cluster.config.spec import ClusterSpec, blame, encode_spec
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError
from ringleader.proto.server_def_pb2 import ServerDef

# A step may use only part of its job, so its own variable comes first.
SIZE = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
_HOSTS = ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
_COUNTS = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE")
_JOB_ID = ("SLURM_JOB_ID", "SLURM_JOBID")
_STEP_ID = ("SLURM_STEP_ID", "SLURM_STEPID")

# The ids from here up are for the batch script, salloc's shell and the like.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# Below the ports that the kernel gives to outgoing connections.
_PORTS = range(10000, 21000)
_SMALLEST_BLOCK = 32
# The first steps of consecutive jobs get different blocks of ports.
_BLOCKS_PER_JOB = 17
_REMEDY = "set RINGLEADER_RENDEZVOUS to a host:port on rank 0's host"


def launched_by_srun() -> bool:
    """Whether this process is a task of a step. A batch script also has `SLURM_PROCID=0`."""
    if first_set(*_STEP_ID):
        return _id(_STEP_ID) < _FIRST_SPECIAL_STEP
    return bool(variable("SLURM_STEP_NUM_TASKS")) or variable("SLURM_PROCID") not in ("", "0")


def on_one_host() -> bool:
    """Whether the step is known to have a single host."""
    lone_name = re.fullmatch(r"[\w.-]+", variable(first_set(*_HOSTS)))
    return variable("SLURM_STEP_NUM_NODES") == "1" or bool(lone_name)


def step_name() -> str:
    """Return what tells this step from every other."""
    return f"slurm-{_id(_JOB_ID)}.{_id(_STEP_ID)}"


def describe(rank: int, size: int) -> ServerDef:
    """Return the definition of one task of the step."""
    hosts, counts = _read_hosts(size)
    placements = _placements(counts)
    if variable("SLURM_NODEID") and number("SLURM_NODEID") != placements[rank][0]:
        raise FailedPreconditionError(
            f"SLURM_NODEID: the tasks are placed neither in blocks nor cyclically: {_REMEDY}"
        )
    first_port = _first_port(max(counts))
    if len(hosts) == 1:
        hosts = [LOOPBACK]
    addresses = [str(Address(hosts[host], first_port + local)) for host, local in placements]
    with blame(first_set(*_HOSTS)):
        cluster = encode_spec(ClusterSpec({"worker": addresses}))
    return ServerDef(cluster=cluster, job_name="worker", task_index=rank, cluster_id=step_name())


def _read_hosts(size: int) -> tuple[list[str], list[int]]:
    hosts_name, counts_name = first_set(*_HOSTS), first_set(*_COUNTS)
    if not hosts_name:
        raise FailedPreconditionError(f"{_HOSTS[0]} is not set: {_REMEDY}")
    with blame(hosts_name):
        hosts = host_list.expand_hosts(variable(hosts_name))
    if not counts_name:
        if len(hosts) not in (1, size):
            raise FailedPreconditionError(f"{_COUNTS[0]} is not set: {_REMEDY}")
        return hosts, [size // len(hosts)] * len(hosts)
    with blame(counts_name):
        counts = host_list.expand_counts(variable(counts_name))
        if (sum(counts), len(counts)) != (size, len(hosts)):
            raise InvalidArgumentError(
                f"it has {sum(counts)} tasks on {len(counts)} hosts, but {first_set(*SIZE)} "
                f"is {size} and {hosts_name} lists {len(hosts)}"
            )
    return hosts, counts


def _placements(counts: list[int]) -> list[tuple[int, int]]:
    """Return each rank's host, as an index, and its local rank."""
    placements = [(host, local) for host, count in enumerate(counts) for local in range(count)]
    if variable("SLURM_DISTRIBUTION").startswith("cyclic"):
        placements.sort(key=lambda pair: pair[1])
    return placements


def _first_port(per_host: int) -> int:
    block = max(per_host, _SMALLEST_BLOCK)
    if block > len(_PORTS):
        raise InvalidArgumentError(f"{_COUNTS[0]}: the limit is {len(_PORTS)} tasks on a host")
    place = _id(_JOB_ID) * _BLOCKS_PER_JOB + _id(_STEP_ID)
    return _PORTS[place % (len(_PORTS) // block) * block]


def _id(names: tuple[str, ...]) -> int:
    # Some releases print the special steps as negative numbers.
    return number(name, -(2**31), 2**32 - 1) % 2**32 if (name := first_set(*names)) else 0
