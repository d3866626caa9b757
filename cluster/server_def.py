"""ServerDef: one task's place in its cluster, and its settings."""

import hashlib
import math
import os
import re

from ringleader.cluster.bootstrap import launchers, rendezvous, running_job
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config import environment, formats
from ringleader.cluster.config.environment import FoundServerDef
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import (
    ClusterSpec,
    Jobs,
    blame,
    decode_spec,
    encode_spec,
    find_task,
    trains,
    whole_number,
)
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.device_name import DeviceName, task_name
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError
from ringleader.core.text import listing
from ringleader.proto import server_def_pb2

MAX_CPU_COUNT = 1024
_RENDEZVOUS_SECONDS = 300


class ServerDef:
    """What a worker starts from.

    `job_name` may be left out if the cluster has one job, and `task_index` if that job has one
    task. A thread count of 0 leaves the choice to the runtime. `group_leader` is the preferred
    first leader: by default the chief, or else the first worker. The worker offers all the GPUs
    that it sees, or at most `gpu_count`.
    """

    def __init__(
        self,
        cluster: ClusterSpec | Jobs,
        job_name: str | None = None,
        task_index: int | None = None,
        *,
        group_leader: str | None = None,
        cpu_count: int = 1,
        gpu_count: int | None = None,
        intra_op_threads: int = 0,
        inter_op_threads: int = 0,
        operation_timeout: float | None = None,
        port: int = 0,
        cluster_id: str = "",
    ) -> None:
        self.cluster = cluster if isinstance(cluster, ClusterSpec) else ClusterSpec(cluster)
        with blame("job_name"):
            self.job_name = job_name or _only_job(self.cluster)
            job_tasks = self.cluster.job_tasks(self.job_name)
        with blame("task_index"):
            self.task_index = _index_in(job_tasks, self.job_name, task_index)
        with blame("collective_group_leader"):
            tasks = self.cluster.tasks
            preferred = group_leader or next(filter(trains, tasks), tasks[0])
            self.group_leader = find_task(self.cluster, preferred)
        with blame("device_count.CPU"):
            self.cpu_count = whole_number(cpu_count, 1, MAX_CPU_COUNT)
        with blame("device_count.GPU"):
            self.gpu_count = None if gpu_count is None else whole_number(gpu_count)
        with blame("intra_op_parallelism_threads"):
            self.intra_op_threads = whole_number(intra_op_threads)
        with blame("inter_op_parallelism_threads"):
            self.inter_op_threads = whole_number(inter_op_threads)
        with blame("operation_timeout_in_ms"):
            limit = seconds(operation_timeout)
            # One that the binary form cannot hold is as good as none.
            self.operation_timeout = limit if 0 < limit * 1000 < 2**63 else None
        with blame("port"):
            self.port = whole_number(port, 0, 65535)
        if not (
            isinstance(cluster_id, str) and re.fullmatch(r"[\w.-]{0,64}", cluster_id, re.ASCII)
        ):
            raise InvalidArgumentError("cluster_id: use up to 64 letters, digits, '.', '-' or '_'")
        self.cluster_id = cluster_id or _digest(self.cluster)
        # The cluster as its other tasks define it, which is without a task that joins it later.
        self._listed = self.cluster

    @property
    def task(self) -> str:
        """The task's full name."""
        return task_name(self.job_name, self.task_index)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "ServerDef":
        """Load a ServerDef in binary, text or JSON form, or a TF_CONFIG document."""
        with formats.reading(path) as data:
            return _decode(formats.parse(data))

    @classmethod
    def from_bytes(cls, data: bytes) -> "ServerDef":
        """Load what `to_bytes` returned, or anything that `from_file` reads."""
        with blame("ServerDef"):
            return _decode(formats.parse(bytes(data)))

    @classmethod
    def from_env(cls) -> "ServerDef":
        """Load the ServerDef that the `RINGLEADER_*` variables, `TF_CONFIG` or a launcher describe.

        If the launcher gives only one address, the first call waits for every rank to make it,
        for up to 300 seconds.
        """
        if environment.variable(running_job.VARIABLE):
            return _join(Settings.resolve(), Deadline(_RENDEZVOUS_SECONDS))
        if (found := launchers.describe()) is None:
            raise FailedPreconditionError(environment.NOTHING_SET)
        return _resolve(found, Settings.resolve(), Deadline(_RENDEZVOUS_SECONDS))

    def to_bytes(self) -> bytes:
        """Return the binary form, which TensorFlow also reads. It leaves out unused settings."""
        gpus = {} if self.gpu_count is None else {"GPU": self.gpu_count}
        config = server_def_pb2.ConfigProto(
            device_count={"CPU": self.cpu_count, **gpus},
            intra_op_parallelism_threads=self.intra_op_threads,
            inter_op_parallelism_threads=self.inter_op_threads,
            operation_timeout_in_ms=math.ceil(round((self.operation_timeout or 0) * 1000, 6)),
            experimental={"collective_group_leader": self.group_leader},
        )
        return server_def_pb2.ServerDef(
            cluster=encode_spec(self.cluster),
            job_name=self.job_name,
            task_index=self.task_index,
            default_session_config=config,
            protocol="grpc",
            port=self.port,
            cluster_id="" if self.cluster_id == _digest(self.cluster) else self.cluster_id,
        ).SerializeToString(deterministic=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ServerDef) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __repr__(self) -> str:
        return f"ServerDef({self.cluster!r}, {self.job_name!r}, {self.task_index})"


def from_environment(settings: Settings, deadline: Deadline) -> ServerDef | None:
    """Return a rank's ServerDef, if the environment describes one."""
    if environment.variable(running_job.VARIABLE):
        return _join(settings, deadline)
    if (found := launchers.describe()) is None:
        return None
    if isinstance(found, FoundServerDef) and found.partial:
        raise FailedPreconditionError(
            f"{found.source} says that this is worker {found.message.task_index} and lists no "
            "other, but a group needs them all: give a list of every worker's address"
        )
    return _resolve(found, settings, deadline)


def listed_tasks(server_def: ServerDef) -> ClusterSpec:
    """Return the cluster without the definition's own task, if that came by RINGLEADER_JOIN."""
    return server_def._listed


def _join(settings: Settings, deadline: Deadline) -> ServerDef:
    message, listed = running_job.find(settings, deadline)
    server_def = _decode(message)
    server_def._listed = listed
    return server_def


def _resolve(
    found: FoundServerDef | RendezvousSpec, settings: Settings, deadline: Deadline
) -> ServerDef:
    if isinstance(found, RendezvousSpec):
        return _decode(rendezvous.join_once(found, settings, deadline))
    with blame(found.source):
        if found.names_task:
            return _decode(found.message)
        return ServerDef(decode_spec(found.message.cluster), found.message.job_name)


def _decode(message: server_def_pb2.ServerDef) -> ServerDef:
    cluster, config = decode_spec(message.cluster), message.default_session_config
    if not message.job_name and len(cluster.tasks) > 1:
        raise InvalidArgumentError("job_name (or in TF_CONFIG, task): missing")
    counts = {kind.upper(): count for kind, count in config.device_count.items()}
    # To TensorFlow a negative count means "on the caller's thread": one op at a time.
    inter_op_threads = config.inter_op_parallelism_threads
    return ServerDef(
        cluster,
        message.job_name,
        message.task_index,
        group_leader=config.experimental.collective_group_leader,
        cpu_count=counts.get("CPU", 1),
        gpu_count=counts.get("GPU"),
        intra_op_threads=config.intra_op_parallelism_threads,
        inter_op_threads=1 if inter_op_threads < 0 else inter_op_threads,
        operation_timeout=config.operation_timeout_in_ms / 1000,
        port=message.port,
        cluster_id=message.cluster_id,
    )


def _only_job(cluster: ClusterSpec) -> str:
    jobs = [job for job, tasks in cluster.as_dict().items() if tasks]
    if len(jobs) > 1:
        raise InvalidArgumentError(f"missing; choose one of {listing(jobs)}")
    return jobs[0]


def _index_in(tasks: list[str], job: str, index: int | None) -> int:
    indices = [DeviceName.parse(task).task for task in tasks]
    if index is None and len(indices) != 1:
        raise InvalidArgumentError(f"missing; job {job!r} has tasks {listing(indices)}")
    index = whole_number(indices[0] if index is None else index)
    if index not in indices:
        raise InvalidArgumentError(f"job {job!r} has no task {index}; it has [{listing(indices)}]")
    return index


def _digest(cluster: ClusterSpec) -> str:
    lines = "\n".join(f"{task} {cluster.address(task).lower()}" for task in cluster.tasks)
    return hashlib.sha256(lines.encode()).hexdigest()[:16]
