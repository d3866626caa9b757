"""Finds the cluster's description in our own environment variables, or in TensorFlow's."""

import os
from typing import NamedTuple

from ringleader.cluster import formats, tf_config
from ringleader.cluster.spec import ClusterSpec, blame, encode_spec, whole_number
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.server_def_pb2 import ServerDef

NOTHING_SET = (
    "the environment describes no cluster: set RINGLEADER_SERVER_DEF, "
    "RINGLEADER_CLUSTER and RINGLEADER_TASK, or TF_CONFIG, or use a launcher"
)
MAX_RANKS = 65536
_INDEX_FIELD = "{index}"


class Description(NamedTuple):
    """A definition, where it came from, and whether it says which task this process is."""

    source: str
    message: ServerDef
    names_task: bool = True
    # A launcher started this process and no other, so there is nothing to connect to.
    alone: bool = False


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


def describe() -> Description | None:
    """Return the first description that the environment holds."""
    if path := variable("RINGLEADER_SERVER_DEF"):
        with formats.reading(path) as data:
            return Description(path, formats.parse(data))
    if addresses := variable("RINGLEADER_CLUSTER"):
        job, task = variable("RINGLEADER_JOB") or "worker", variable("RINGLEADER_TASK")
        with blame("RINGLEADER_CLUSTER"):
            cluster = encode_spec(ClusterSpec({job: _expand(addresses)}))
        with blame("RINGLEADER_TASK"):
            message = ServerDef(cluster=cluster, job_name=job, task_index=whole_number(task or 0))
        return Description("RINGLEADER_TASK", message, bool(task))
    if text := variable("TF_CONFIG"):
        with blame("TF_CONFIG"):
            message = tf_config.parse(formats.load_json(text))
        return Description("TF_CONFIG", message, bool(message.job_name))
    return None


def split_addresses(text: str) -> list[str]:
    """Split a list of addresses at commas or white space."""
    return text.replace(",", " ").split()


def _expand(addresses: str) -> list[str]:
    if _INDEX_FIELD not in addresses:
        return split_addresses(addresses)
    if not variable("WORLD_SIZE"):
        raise FailedPreconditionError(f"a pattern with {_INDEX_FIELD} needs WORLD_SIZE")
    return [addresses.replace(_INDEX_FIELD, str(i)) for i in range(number("WORLD_SIZE", 1))]
