"""Puts together what the environment says about this process's cluster.

A launcher gives a rank and a size. The addresses come from a description, which must agree with
the launcher, from Slurm's list of hosts, or from a meeting at one address.
"""

from ringleader.cluster.bootstrap import ranks, slurm
from ringleader.cluster.bootstrap.meeting import Meeting, ports_for_master_port
from ringleader.cluster.bootstrap.ranks import Place
from ringleader.cluster.config import environment
from ringleader.cluster.config.address import LOOPBACK, Address
from ringleader.cluster.config.environment import Description, number, variable
from ringleader.cluster.config.spec import ClusterSpec, blame, encode_spec, teams
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.server_def_pb2 import ServerDef


def describe() -> Description | Meeting | None:
    """Return the cluster that the environment describes, or the meeting that will settle it."""
    place = ranks.find()
    if found := environment.descriptions():
        first, *others = (_completed(one, place) for one in found)
        for other in others:
            if not _agree(first, other):
                raise ranks.disagreement(first, other)
        if place and place.size > 1 and not _fits(first, place):
            raise ranks.disagreement(first, place)
        return first
    if place and place.size > 1:
        return _describe_launch(place)
    _refuse_half_a_description(place)
    source = place.launcher.size if place else ranks.any_size()
    return environment.lone_task() or (_alone(source) if source else None)


def describe_for_client() -> Description | Meeting | None:
    """A client has no rank, so a launcher has nothing to add to a description."""
    if not (found := environment.descriptions()):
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


def _completed(found: Description, place: Place | None) -> Description:
    """RINGLEADER_CLUSTER without RINGLEADER_TASK leaves the rank to the launcher."""
    launcher = place.launcher if place else ranks.INDEXED_JOB
    if found.source != "RINGLEADER_TASK" or found.names_task or not variable(launcher.rank):
        return found
    listed = len(found.addresses)
    if place and place.size != listed:
        raise FailedPreconditionError(
            f"{_size_of(place)}, but RINGLEADER_CLUSTER lists {listed} addresses"
        )
    found.message.task_index = number(launcher.rank, 0, listed - 1)
    return found._replace(names_task=True)


def _agree(one: Description, other: Description) -> bool:
    positions = {d.cluster.tasks.index(d.task) for d in (one, other) if d.task}
    return one.addresses == other.addresses and len(positions) < 2


def _fits(found: Description, place: Place) -> bool:
    """Whether the launcher started the task's group, its job, or the whole of the cluster."""
    cluster, task = found.cluster, found.task
    # An Indexed Job's size is whatever the manifest says, and one cluster may span several Jobs.
    in_any_order = place.launcher is ranks.INDEXED_JOB or len(teams(cluster)) > 1
    if not task or (in_any_order and place.size == len(cluster.tasks)):
        return place.size == len(cluster.tasks)
    team = next(team for team in teams(cluster) if task in team)
    job = cluster.job_tasks(found.message.job_name)
    return (place.rank, place.size) in [(tasks.index(task), len(tasks)) for tasks in (team, job)]


def _describe_launch(place: Place) -> Description | Meeting:
    launcher, rank, size = place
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
            f"{_size_of(place)}, but nothing says where the other ranks are: "
            f"{ranks.HOW_TO_MEET}, or both MASTER_ADDR and MASTER_PORT"
        )
    if under_srun:
        job_id, one_host = slurm.step_name(), slurm.on_one_host()
    else:
        job_id, one_host = variable(launcher.job_id), variable(launcher.local_size) == str(size)
    return Meeting(source, host, ports, f"{port}/{job_id}", rank, size, one_host)


def _size_of(place: Place) -> str:
    name = place.launcher.size
    return f"{name} is {place.size}" if "PORT" not in name else f"the job has {place.size} ranks"


def _rendezvous_address() -> Address:
    with blame("RINGLEADER_RENDEZVOUS"):
        return Address.parse(variable("RINGLEADER_RENDEZVOUS")).dialable()


def _master_address() -> Address:
    port = number("MASTER_PORT", 1, 65535)
    with blame("MASTER_ADDR"):
        # torchrun leaves the brackets off an IPv6 address.
        return Address.parse(str(Address(variable("MASTER_ADDR").strip("[]"), port)))


def _refuse_half_a_description(place: Place | None) -> None:
    """Running alone would give every rank a wrong sum and no error."""
    if variable("RINGLEADER_TASK"):
        raise FailedPreconditionError(
            "RINGLEADER_TASK is set, but RINGLEADER_CLUSTER is not: set it to every rank's address"
        )
    ranks.refuse_size_without_rank()
    if place is None:
        ranks.refuse_rank_without_size()
        if variable("RINGLEADER_RENDEZVOUS") and not variable("SLURM_JOB_ID"):
            raise FailedPreconditionError(
                "RINGLEADER_RENDEZVOUS needs a launcher's rank and size, such as RANK and "
                "WORLD_SIZE"
            )


def _alone(source: str) -> Description:
    cluster = encode_spec(ClusterSpec({"worker": [f"{LOOPBACK}:0"]}))
    return Description(source, ServerDef(cluster=cluster, job_name="worker"), alone=True)
