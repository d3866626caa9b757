"""Puts together what the environment says about this process's cluster.

A launcher gives a rank and a size. The addresses come from a description, which must agree with
the launcher, from Slurm's list of hosts, or from a rendezvous at one address.
"""

from ringleader.cluster.bootstrap import ranks, slurm
from ringleader.cluster.bootstrap.ranks import RankInfo
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec, ports_for_master_port
from ringleader.cluster.config import environment
from ringleader.cluster.config.address import LOOPBACK, Address
from ringleader.cluster.config.environment import FoundServerDef, number, variable
from ringleader.cluster.config.spec import ClusterSpec, blame, encode_spec, worlds
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.server_def_pb2 import ServerDef


def describe() -> FoundServerDef | RendezvousSpec | None:
    """Return the cluster that the environment describes, or the rendezvous that will find it."""
    info = ranks.find()
    if found := environment.find_server_defs():
        first, *others = (_completed(one, info) for one in found)
        for other in others:
            if not _agree(first, other):
                raise ranks.disagreement(first, other)
        if info and info.size > 1 and not _fits(first, info):
            raise ranks.disagreement(first, info)
        return first
    if info and info.size > 1:
        return _describe_launch(info)
    _refuse_half_a_description(info)
    source = info.launcher.size if info else ranks.any_size()
    return environment.lone_task() or (_alone(source) if source else None)


def describe_for_client() -> FoundServerDef | RendezvousSpec | None:
    """A client has no rank, so a launcher has nothing to add to a description."""
    if not (found := environment.find_server_defs()):
        return describe()
    for other in found[1:]:
        # A client's list may name only some of the workers.
        ours, theirs = set(found[0].addresses), set(other.addresses)
        if not (ours <= theirs or theirs <= ours):
            raise ranks.disagreement(found[0], other)
    return found[0]


def hiding_outer_jobs() -> dict[str, str]:
    """Return the variables with which a launcher of ours keeps its ranks out of its own job."""
    inherited = filter(variable, ["TF_CONFIG", *ranks.variables()])
    return {"RINGLEADER_SERVER_DEF": "", environment.OUTER: ",".join(inherited)}


def _completed(found: FoundServerDef, info: RankInfo | None) -> FoundServerDef:
    """RINGLEADER_CLUSTER without RINGLEADER_TASK leaves the rank to the launcher."""
    launcher = info.launcher if info else ranks.INDEXED_JOB
    if found.source != "RINGLEADER_TASK" or found.names_task or not variable(launcher.rank):
        return found
    listed = len(found.addresses)
    if info and info.size != listed:
        raise FailedPreconditionError(
            f"{_size_of(info)}, but RINGLEADER_CLUSTER lists {listed} addresses"
        )
    found.message.task_index = number(launcher.rank, 0, listed - 1)
    return found._replace(names_task=True)


def _agree(one: FoundServerDef, other: FoundServerDef) -> bool:
    positions = {d.cluster.tasks.index(d.task) for d in (one, other) if d.task}
    return one.addresses == other.addresses and len(positions) < 2


def _fits(found: FoundServerDef, info: RankInfo) -> bool:
    """Whether the launcher started the task's group, its job, or the whole of the cluster."""
    cluster, task = found.cluster, found.task
    # An Indexed Job's size is whatever the manifest says, and one cluster may span several Jobs.
    in_any_order = info.launcher is ranks.INDEXED_JOB or len(worlds(cluster)) > 1
    if not task or (in_any_order and info.size == len(cluster.tasks)):
        return info.size == len(cluster.tasks)
    world = next(world for world in worlds(cluster) if task in world)
    job = cluster.job_tasks(found.message.job_name)
    return (info.rank, info.size) in [(tasks.index(task), len(tasks)) for tasks in (world, job)]


def _describe_launch(info: RankInfo) -> FoundServerDef | RendezvousSpec:
    launcher, rank, size = info
    under_srun = launcher.rank == "SLURM_PROCID"
    if variable("RINGLEADER_RENDEZVOUS"):
        with blame(source := "RINGLEADER_RENDEZVOUS"):
            host, port = Address.parse(variable(source)).dialable()
        ports: tuple[int, ...] = (port,)
    elif variable("MASTER_ADDR") and variable("MASTER_PORT"):
        port = number("MASTER_PORT", 1, 65535)
        with blame(source := "MASTER_ADDR"):
            # torchrun leaves the brackets off an IPv6 address.
            host = Address.parse(str(Address(variable(source).strip("[]"), port))).host
        ports = ports_for_master_port(port)
    elif under_srun:
        return FoundServerDef(launcher.rank, slurm.describe(rank, size))
    else:
        raise FailedPreconditionError(
            f"{_size_of(info)}, but nothing says where the other ranks are: "
            f"{ranks.ADDRESS_HINT}, or both MASTER_ADDR and MASTER_PORT"
        )
    if under_srun:
        job_id, one_host = slurm.step_name(), slurm.on_one_host()
    else:
        job_id, one_host = variable(launcher.job_id), variable(launcher.local_size) == str(size)
    return RendezvousSpec(source, host, ports, f"{port}/{job_id}", rank, size, one_host)


def _size_of(info: RankInfo) -> str:
    name = info.launcher.size
    return f"{name} is {info.size}" if "PORT" not in name else f"the job has {info.size} ranks"


def _refuse_half_a_description(info: RankInfo | None) -> None:
    """A rank that ran alone by mistake would get wrong sums and no error."""
    if variable("RINGLEADER_TASK"):
        raise FailedPreconditionError(
            "RINGLEADER_TASK is set, but RINGLEADER_CLUSTER is not: set it to every rank's address"
        )
    ranks.refuse_size_without_rank()
    if info is None:
        ranks.refuse_rank_without_size()
        if variable("RINGLEADER_RENDEZVOUS") and not variable("SLURM_JOB_ID"):
            raise FailedPreconditionError(
                "RINGLEADER_RENDEZVOUS needs a launcher's rank and size, such as RANK and "
                "WORLD_SIZE"
            )


def _alone(source: str) -> FoundServerDef:
    cluster = encode_spec(ClusterSpec({"worker": [f"{LOOPBACK}:0"]}))
    return FoundServerDef(source, ServerDef(cluster=cluster, job_name="worker"), alone=True)
