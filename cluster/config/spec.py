"""ClusterSpec: the jobs of a cluster and the address of each task."""

import contextlib
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ringleader.cluster.config.address import Address
from ringleader.core.device_name import IDENTIFIER, DeviceName, task_name
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, RingleaderError
from ringleader.core.text import listing, quoted, suggestion
from ringleader.proto import server_def_pb2

Jobs: TypeAlias = Mapping[str, Sequence[str] | Mapping[Any, str]]
_MAX_INT32 = 2**31 - 1
# "master" is the older name, which some operators and clouds still write.
_CHIEFS = ("chief", "master")


class ClusterSpec:
    """A cluster, given as `{job: [address, ...]}` or `{job: {index: address}}`."""

    def __init__(self, jobs: "Jobs | ClusterSpec") -> None:
        if isinstance(jobs, ClusterSpec):
            jobs = jobs.as_dict()
        if not isinstance(jobs, Mapping):
            raise InvalidTypeError(f"cluster: expected jobs and addresses, not {quoted(jobs)}")
        read = {job: _read_job(job, tasks) for job, tasks in jobs.items()}
        order = sorted(read, key=lambda job: (job.lower() not in _CHIEFS, job))
        self._jobs = {job: read[job] for job in order}
        self._addresses = {
            task_name(job, index): address
            for job, tasks in self._jobs.items()
            for index, address in tasks.items()
        }
        if not self._addresses:
            raise InvalidArgumentError("cluster: there are no tasks")
        self._refuse_shared_addresses()

    @property
    def tasks(self) -> list[str]:
        """Full task names: jobs by name with `chief` or `master` first, and indices in order."""
        return list(self._addresses)

    def job_tasks(self, job: str) -> list[str]:
        """Return the full names of one job's tasks."""
        if job not in self._jobs:
            hint = suggestion(str(job), self._jobs) or f"; it has {listing(self._jobs)}"
            raise InvalidArgumentError(f"the cluster has no job {quoted(job)}{hint}")
        return [task_name(job, index) for index in self._jobs[job]]

    def address(self, task: str) -> str:
        """Return a task's address, as it was written."""
        return self._addresses[find_task(self, task)]

    def as_dict(self) -> dict[str, list[str] | dict[int, str]]:
        """Return each job as a list, or as a dict if its indices have gaps."""
        return {
            job: list(tasks.values()) if list(tasks) == list(range(len(tasks))) else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def _refuse_shared_addresses(self) -> None:
        owners: dict[Address, str] = {}
        for task, text in self._addresses.items():
            address = Address.parse(text.lower())
            if address.port == 0 and len(self._addresses) > 1:
                raise InvalidArgumentError(f"cluster: {task} has port 0, which no peer can dial")
            if owners.setdefault(address, task) != task:
                raise InvalidArgumentError(f"cluster: {owners[address]} and {task} share {text}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self._addresses == other._addresses

    def __hash__(self) -> int:
        return hash(tuple(self._addresses.items()))

    def __repr__(self) -> str:
        return f"ClusterSpec({self.as_dict()})"


def find_task(spec: ClusterSpec, name: str) -> str:
    """Return the full name of the one task that a partial name fits."""
    if isinstance(name, str) and name in spec._addresses:
        return name
    pattern = DeviceName.parse(name).task_part
    found = [task for task in spec.tasks if pattern.matches(DeviceName.parse(task))]
    if not found:
        raise InvalidArgumentError(f"there is no task {quoted(name)} among {listing(spec.tasks)}")
    if len(found) > 1:
        raise InvalidArgumentError(f"{quoted(name)} is ambiguous: it fits {listing(found)}")
    return found[0]


def trains(task: str) -> bool:
    """Whether a task is the chief or a worker."""
    return str(DeviceName.parse(task).job).lower() in (*_CHIEFS, "worker")


def worlds(spec: ClusterSpec) -> list[tuple[str, ...]]:
    """Return the tasks that `init` groups: the chief with the workers, then each other job."""
    found: dict[str | None, list[str]] = {}
    for task in sorted(spec.tasks, key=trains, reverse=True):
        found.setdefault("worker" if trains(task) else DeviceName.parse(task).job, []).append(task)
    return [tuple(tasks) for tasks in found.values()]


def encode_spec(spec: ClusterSpec) -> server_def_pb2.ClusterDef:
    """Return the cluster's wire form."""
    jobs = [server_def_pb2.JobDef(name=job, tasks=tasks) for job, tasks in spec._jobs.items()]
    return server_def_pb2.ClusterDef(job=jobs)


def decode_spec(message: server_def_pb2.ClusterDef) -> ClusterSpec:
    """Invert `encode_spec`."""
    jobs: dict[str, dict[int, str]] = {}
    for job in message.job:
        if job.name in jobs:
            raise InvalidArgumentError(f"cluster: job {quoted(job.name)} is listed twice")
        jobs[job.name] = dict(job.tasks)
    return ClusterSpec(jobs)


def whole_number(value: object, least: int = 0, most: int = _MAX_INT32) -> int:
    """Check an integer, which JSON and the environment may spell as a string."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,18}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidTypeError(f"expected a whole number, not {quoted(value)}")
    if not least <= int(value) <= most:
        raise InvalidArgumentError(f"must be from {least} to {most}, not {value}")
    return int(value)


@contextlib.contextmanager
def blame(source: str) -> Iterator[None]:
    """Put the name of a file, variable or field in front of any error from the block."""
    try:
        yield
    except RingleaderError as error:
        raise error.reworded(f"{source}: {error}") from None


def _read_job(job: object, tasks: object) -> dict[int, str]:
    if not isinstance(job, str) or not re.fullmatch(IDENTIFIER, job):
        raise InvalidArgumentError(
            f"cluster: job name {quoted(job)} must be a letter followed by letters, digits or _"
        )
    if isinstance(tasks, str | bytes) or not isinstance(tasks, Sequence | Mapping):
        raise InvalidTypeError(f"cluster.{job}: expected a list of addresses, not {quoted(tasks)}")
    addresses: dict[int, str] = {}
    for key, address in tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks):
        with blame(f"cluster.{job}[{quoted(key)}]"):
            index = whole_number(key)
            if index in addresses:
                raise InvalidArgumentError("the index is listed twice")
            Address.parse(address)
            addresses[index] = address.strip()
    return dict(sorted(addresses.items()))
