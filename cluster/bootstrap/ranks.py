"""Finds this process's rank and its job's size among the variables of every launcher.

Launchers nest, and a rank inherits the variables of them all. The innermost one counts. Where
nothing shows which that is, they must agree.
"""

from typing import NamedTuple

from ringleader.cluster.bootstrap import pmi, slurm
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.environment import MAX_RANKS, first_set, is_outer, number, variable
from ringleader.cluster.config.spec import blame, whole_number
from ringleader.core.errors import FailedPreconditionError

ADDRESS_HINT = (
    "set RINGLEADER_RENDEZVOUS to a host:port on rank 0's host, or RINGLEADER_CLUSTER to every "
    "rank's address"
)
# What Open MPI 5, earlier ones and Hydra set for the ranks that their daemons start.
_MPIRUN_MARKS = ("PRTE_LAUNCHED", "OMPI_MCA_orte_launch", "MPI_LOCALNRANKS")


class Launcher(NamedTuple):
    """The names of one launcher's variables."""

    rank: str
    size: str
    local_size: str = ""
    job_id: str = ""


class RankInfo(NamedTuple):
    """What one launcher says of this process."""

    launcher: Launcher
    rank: int
    size: int

    def __str__(self) -> str:
        return f"{self.launcher.rank} and {self.launcher.size} say rank {self.rank} of {self.size}"


INDEXED_JOB = Launcher("JOB_COMPLETION_INDEX", "WORLD_SIZE")
_TORCHRUN = Launcher("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")
_OPEN_MPI = Launcher(
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"
)
_MVAPICH = Launcher("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")
_PMI = Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
_PMI_PORT = Launcher("PMI_ID", "PMI_PORT", "MPI_LOCALNRANKS")
_MPIRUNS = (_OPEN_MPI, _MVAPICH, _PMI, _PMI_PORT)
# These give only a rank, and the user adds the size.
_UNSIZED_MPIRUNS = (
    Launcher("PMIX_RANK", "WORLD_SIZE", job_id="PMIX_NAMESPACE"),
    Launcher("PALS_RANKID", "WORLD_SIZE"),
)


def variables() -> list[str]:
    """Return the name under which each launcher gives a rank, other than `RANK`."""
    return ["SLURM_PROCID", *(one.rank for one in (*_MPIRUNS, *_UNSIZED_MPIRUNS, INDEXED_JOB))]


def find() -> RankInfo | None:
    """Return what the innermost launcher says."""
    torchrun = _read(_TORCHRUN)
    # torchrun itself runs inside the others, and never around them.
    if torchrun and variable(_TORCHRUN.job_id):
        return torchrun
    infos = [info for one in _others() if (info := _read(one))]
    # A launcher of one process does not hide a launcher of several.
    several = [info for info in infos if info.size > 1]
    peers = [info for info in several if info.launcher is not INDEXED_JOB]
    for other in peers[1:]:
        if (other.rank, other.size) != (peers[0].rank, peers[0].size):
            raise disagreement(peers[0], other)
    if torchrun and peers and not _may_be_inside(torchrun, peers[0]):
        raise disagreement(torchrun, peers[0])
    return torchrun or next(iter(several or infos), None)


def disagreement(one: object, other: object) -> FailedPreconditionError:
    """Return the error for two sources, each of which prints as what it says."""
    return FailedPreconditionError(
        f"the environment disagrees with itself: {one}, but {other}; "
        "unset whichever is not about this job"
    )


def any_size() -> str:
    """Return the name of a variable that shows that there is a launcher, or nothing."""
    return first_set(*(one.size for one in _candidates()), "SLURM_JOB_ID", "SLURM_PROCID")


def refuse_size_without_rank() -> None:
    """Raise if a launcher gave a size of several, and no rank."""
    for one in _candidates():
        if one is _PMI_PORT or not variable(one.size) or variable(one.rank):
            continue
        if (size := number(one.size, 1, MAX_RANKS)) > 1:
            raise FailedPreconditionError(
                f"{one.size} is {size}, but {one.rank} is not set: set it, and {ADDRESS_HINT}"
            )


def refuse_rank_without_size() -> None:
    """Raise if a launcher gave a rank, and no size."""
    for one in _candidates():
        # Where a launcher never gives a size, even rank 0 may be one of several.
        first = "" if one in (INDEXED_JOB, *_UNSIZED_MPIRUNS) else "0"
        if variable(one.rank) not in ("", first):
            raise FailedPreconditionError(
                f"{one.rank} is set, but {one.size} is not: set it to the number of ranks, "
                f"and {ADDRESS_HINT}"
            )


def _candidates() -> list[Launcher]:
    return [_TORCHRUN, *_others()]


def _others() -> list[Launcher]:
    """Return the launchers, other than torchrun, whose variables could be about this process."""
    found = [*_MPIRUNS]
    if slurm.launched_by_srun():
        srun = Launcher("SLURM_PROCID", first_set(*slurm.SIZE) or slurm.SIZE[0])
        # srun may speak PMI too.
        echoed = all(variable(a) == variable(b) for a, b in zip(srun[:2], _PMI[:2], strict=True))
        if echoed and not variable(_PMI.local_size):
            found.remove(_PMI)
        # Inside an allocation mpirun starts its daemons with srun, and ranks inherit that step.
        if not first_set(*_MPIRUN_MARKS):
            found.insert(0, srun)
    if not first_set(*(one.rank for one in found)):
        found += _UNSIZED_MPIRUNS
    found.append(INDEXED_JOB)
    # Whoever set RANK also set WORLD_SIZE.
    taken = _TORCHRUN.size if variable(_TORCHRUN.rank) else ""
    return [one for one in found if one.size != taken and not is_outer(one.rank)]


def _read(launcher: Launcher) -> RankInfo | None:
    if not (variable(launcher.rank) and variable(launcher.size)):
        return None
    size = _size_from_port() if launcher is _PMI_PORT else number(launcher.size, 1, MAX_RANKS)
    return RankInfo(launcher, number(launcher.rank, 0, size - 1), size)


def _size_from_port() -> int:
    if variable(_PMI.size) and variable(_PMI.rank) in ("", variable(_PMI_PORT.rank)):
        return number(_PMI.size, 1, MAX_RANKS)
    process = number(_PMI_PORT.rank)
    with blame(_PMI_PORT.size):
        size = pmi.job_size(Address.parse(variable(_PMI_PORT.size)), process)
        return whole_number(size, 1, MAX_RANKS)


def _may_be_inside(inner: RankInfo, outer: RankInfo) -> bool:
    """Whether a program that `outer` started may have set `RANK`, as for processes of its own."""
    if inner.size == 1:
        return False
    if outer.launcher not in _MPIRUNS or variable("LOCAL_RANK"):
        return True
    each, left_over = divmod(inner.size, outer.size)
    return not left_over and inner.rank // each == outer.rank
