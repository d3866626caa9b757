"""Reads what torchrun, Slurm, an Indexed Job or mpirun says about this process.

Each gives a rank and a size. The addresses come from `RINGLEADER_CLUSTER`, from Slurm's list of
hosts, or from a meeting at one address.
"""

import dataclasses

from ringleader.cluster import environment, slurm
from ringleader.cluster.address import LOOPBACK, Address
from ringleader.cluster.environment import MAX_RANKS, Description, first_set, number, variable
from ringleader.cluster.meeting import Meeting, ports_for_master_port
from ringleader.cluster.spec import ClusterSpec, blame, encode_spec
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.server_def_pb2 import ServerDef

_HOW_TO_MEET = (
    "set RINGLEADER_RENDEZVOUS to a host:port on rank 0's host, or RINGLEADER_CLUSTER to every "
    "rank's address"
)
# What Open MPI 5, earlier ones and Hydra set for the ranks that their daemons start.
_MPIRUN_MARKS = ("PRTE_LAUNCHED", "OMPI_MCA_orte_launch", "MPI_LOCALNRANKS")


@dataclasses.dataclass(frozen=True)
class _Launcher:
    """The names of one launcher's variables."""

    rank: str
    size: str
    local_size: str = ""
    job_id: str = ""


_TORCHRUN = _Launcher("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")
_INDEXED_JOB = _Launcher("JOB_COMPLETION_INDEX", "WORLD_SIZE")
_OPEN_MPI = _Launcher(
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"
)
_PMI = _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")


def describe() -> Description | Meeting | None:
    """Return the cluster that the environment describes, or the meeting that will settle it."""
    if found := environment.describe():
        # RINGLEADER_CLUSTER without RINGLEADER_TASK leaves the rank to the launcher.
        lacks_rank = found.source == "RINGLEADER_TASK" and not found.names_task
        return _with_launchers_rank(found) if lacks_rank else found
    if launcher := _detect():
        return _describe_launch(launcher)
    _refuse_half_a_description()
    source = first_set(*(one.size for one in _candidates()), "SLURM_JOB_ID", "SLURM_PROCID")
    return _alone(source) if source else None


def _candidates() -> list[_Launcher]:
    # Inside an allocation mpirun starts its daemons with srun, and ranks inherit that step.
    if first_set(*_MPIRUN_MARKS) or not slurm.launched_by_srun():
        return [_TORCHRUN, _INDEXED_JOB, _OPEN_MPI, _PMI]
    srun = _Launcher("SLURM_PROCID", first_set(*slurm.SIZE) or slurm.SIZE[0])
    return [_TORCHRUN, srun, _INDEXED_JOB, _OPEN_MPI, _PMI]


def _detect() -> _Launcher | None:
    return next((one for one in _candidates() if variable(one.rank) and variable(one.size)), None)


def _with_launchers_rank(found: Description) -> Description:
    launcher = _detect() or _INDEXED_JOB
    if not variable(launcher.rank):
        return found
    listed = len(found.message.cluster.job[0].tasks)
    if variable(launcher.size) and (size := number(launcher.size)) != listed:
        raise FailedPreconditionError(
            f"{launcher.size} is {size}, but RINGLEADER_CLUSTER lists {listed} addresses"
        )
    found.message.task_index = number(launcher.rank, 0, listed - 1)
    return Description(launcher.rank, found.message)


def _describe_launch(launcher: _Launcher) -> Description | Meeting:
    size = number(launcher.size, 1, MAX_RANKS)
    rank = number(launcher.rank, 0, size - 1)
    if size == 1:
        return _alone(launcher.size)
    under_srun = launcher.rank == "SLURM_PROCID"
    if variable("RINGLEADER_RENDEZVOUS"):
        source, (host, port) = "RINGLEADER_RENDEZVOUS", _rendezvous_address()
        ports: tuple[int, ...] = (port,)
    elif variable("MASTER_ADDR") and variable("MASTER_PORT"):
        source, (host, port) = "MASTER_ADDR", _master_address()
        ports = ports_for_master_port(port)
    elif under_srun:
        return Description(launcher.rank, slurm.describe(rank, size))
    else:
        raise FailedPreconditionError(
            f"{launcher.size} is {size}, but nothing says where the other ranks are: "
            f"{_HOW_TO_MEET}, or both MASTER_ADDR and MASTER_PORT"
        )
    if under_srun:
        job_id, one_host = slurm.step_name(), slurm.on_one_host()
    else:
        job_id, one_host = variable(launcher.job_id), variable(launcher.local_size) == str(size)
    return Meeting(source, host, ports, f"{port}/{job_id}", rank, size, one_host)


def _rendezvous_address() -> Address:
    with blame("RINGLEADER_RENDEZVOUS"):
        return Address.parse(variable("RINGLEADER_RENDEZVOUS")).dialable()


def _master_address() -> Address:
    port = number("MASTER_PORT", 1, 65535)
    with blame("MASTER_ADDR"):
        # torchrun leaves the brackets off an IPv6 address.
        return Address.parse(str(Address(variable("MASTER_ADDR").strip("[]"), port)))


def _refuse_half_a_description() -> None:
    """Running alone would give every rank a wrong sum and no error."""
    for launcher in _candidates():
        if variable(launcher.size) and (size := number(launcher.size, 1, MAX_RANKS)) > 1:
            raise FailedPreconditionError(
                f"{launcher.size} is {size}, but {launcher.rank} is not set: set it, "
                f"and {_HOW_TO_MEET}"
            )
    for launcher in _candidates():
        # Only an Indexed Job gives a rank without a size, so its first pod is no exception.
        first = "" if launcher is _INDEXED_JOB else "0"
        if variable(launcher.rank) not in ("", first):
            raise FailedPreconditionError(
                f"{launcher.rank} is set, but {launcher.size} is not: set it to the number of "
                f"ranks, and {_HOW_TO_MEET}"
            )
    if variable("RINGLEADER_RENDEZVOUS") and not variable("SLURM_JOB_ID"):
        raise FailedPreconditionError(
            "RINGLEADER_RENDEZVOUS needs a launcher's rank and size, such as RANK and WORLD_SIZE"
        )


def _alone(source: str) -> Description:
    cluster = encode_spec(ClusterSpec({"worker": [f"{LOOPBACK}:0"]}))
    return Description(source, ServerDef(cluster=cluster, job_name="worker"), alone=True)
