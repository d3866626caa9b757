"""Finds the cluster's description in our own environment variables, or in TensorFlow's."""

import os
from typing import NamedTuple

from ringleader.cluster.config import formats, tf_config
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.spec import (
    ClusterSpec,
    blame,
    decode_spec,
    encode_spec,
    whole_number,
)
from ringleader.core.device_name import task_name
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError
from ringleader.core.text import listing
from ringleader.proto.server_def_pb2 import ServerDef

NOTHING_SET = (
    "the environment describes no cluster: set RINGLEADER_SERVER_DEF, "
    "RINGLEADER_CLUSTER and RINGLEADER_TASK, or TF_CONFIG, or use a launcher"
)
MAX_RANKS = 65536
# Lists the variables that a launcher of ours inherited. They are about its job, not its ranks'.
OUTER = "RINGLEADER_OUTER_VARIABLES"
_INDEX_FIELD = "{index}"


class FoundServerDef(NamedTuple):
    """A definition, where it came from, and whether it says which task this process is."""

    source: str
    message: ServerDef
    names_task: bool = True
    # A launcher started this process and no other, so there is nothing to connect to.
    alone: bool = False
    # The task has fellow workers, which the description leaves out.
    partial: bool = False

    @property
    def cluster(self) -> ClusterSpec:
        """The tasks."""
        with blame(self.source):
            return decode_spec(self.message.cluster)

    @property
    def addresses(self) -> list[Address]:
        """Every task's address, in order."""
        cluster = self.cluster
        return [Address.parse(cluster.address(task).lower()) for task in cluster.tasks]

    @property
    def task(self) -> str:
        """This process's task, or nothing if the description names none of the cluster's."""
        task = task_name(self.message.job_name, self.message.task_index)
        return task if self.names_task and task in self.cluster.tasks else ""

    def __str__(self) -> str:
        source = "RINGLEADER_CLUSTER" if self.source == "RINGLEADER_TASK" else self.source
        own = f" and this is {self.task}" if self.task else ""
        return f"{source} lists {listing(self.addresses)}{own}"


def variable(name: str) -> str:
    """Return a variable's value. Unset and blank are the same."""
    return os.environ.get(name, "").strip()


def first_set(*names: str) -> str:
    """Return the first of several variables' names that has a value, or nothing."""
    return next(filter(variable, names), "")


def number(name: str, least: int = 0, most: int = MAX_RANKS) -> int:
    """Return the whole number that a variable holds."""
    with blame(name):
        return whole_number(variable(name), least, most)


def is_outer(name: str) -> bool:
    """Whether a variable is about the job in which this process's launcher runs."""
    return name in variable(OUTER).split(",")


def find_server_defs() -> list[FoundServerDef]:
    """Return each description that lists a cluster: the file, our list, and TF_CONFIG."""
    found = []
    if path := variable("RINGLEADER_SERVER_DEF"):
        with formats.reading(path) as data:
            found.append(FoundServerDef(path, formats.parse(data)))
    if addresses := variable("RINGLEADER_CLUSTER"):
        job, task = variable("RINGLEADER_JOB") or "worker", variable("RINGLEADER_TASK")
        with blame("RINGLEADER_CLUSTER"):
            cluster = encode_spec(ClusterSpec({job: _expand(addresses)}))
        with blame("RINGLEADER_TASK"):
            message = ServerDef(cluster=cluster, job_name=job, task_index=whole_number(task or 0))
        found.append(FoundServerDef("RINGLEADER_TASK", message, bool(task)))
    try:
        if (config := _tf_config()) and not config.alone:
            found.append(config)
    except InvalidArgumentError:
        # One that cannot be read names no cluster, and must not hide one of our own.
        if not found:
            raise
    return found


def lone_task() -> FoundServerDef | None:
    """Return the task of a TF_CONFIG that lists no cluster, which to TensorFlow works alone."""
    return config if (config := _tf_config()) and config.alone else None


def _tf_config() -> FoundServerDef | None:
    if not (text := variable("TF_CONFIG")) or is_outer("TF_CONFIG"):
        return None
    with blame("TF_CONFIG"):
        message = tf_config.parse(document := formats.load_json(text))
        alone, partial = not tf_config.jobs_in(document), tf_config.is_partial(document, message)
    return FoundServerDef("TF_CONFIG", message, bool(message.job_name), alone, partial)


def split_addresses(text: str) -> list[str]:
    """Split a list of addresses at commas or white space."""
    return text.replace(",", " ").split()


def _expand(addresses: str) -> list[str]:
    if _INDEX_FIELD not in addresses:
        return split_addresses(addresses)
    if not variable("WORLD_SIZE"):
        raise FailedPreconditionError(f"a pattern with {_INDEX_FIELD} needs WORLD_SIZE")
    return [addresses.replace(_INDEX_FIELD, str(i)) for i in range(number("WORLD_SIZE", 1))]
