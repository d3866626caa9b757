"""Finds the cluster's description in environment variables."""

import os
from typing import NamedTuple

from ringleader.cluster import formats, tf_config
from ringleader.cluster.spec import ClusterSpec, blame, encode_spec, whole_number
from ringleader.core.errors import FailedPreconditionError
from ringleader.proto.server_def_pb2 import ServerDef

NOTHING_SET = (
    "the environment describes no cluster: set RINGLEADER_SERVER_DEF, "
    "RINGLEADER_CLUSTER and RINGLEADER_TASK, or TF_CONFIG"
)
_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class Description(NamedTuple):
    """A definition, where it came from, and whether it says which task this process is."""

    source: str
    message: ServerDef
    names_task: bool = True


def variable(name: str) -> str:
    """Return a variable's value. Unset and blank are the same."""
    return os.environ.get(name, "").strip()


def describe() -> Description | None:
    """Return the first description that the environment holds."""
    if path := variable("RINGLEADER_SERVER_DEF"):
        with formats.reading(path) as data:
            return Description(path, formats.parse(data))
    if addresses := variable("RINGLEADER_CLUSTER"):
        job, task = variable("RINGLEADER_JOB") or "worker", variable("RINGLEADER_TASK")
        with blame("RINGLEADER_CLUSTER"):
            cluster = encode_spec(ClusterSpec({job: split_addresses(addresses)}))
        with blame("RINGLEADER_TASK"):
            message = ServerDef(cluster=cluster, job_name=job, task_index=whole_number(task or 0))
        return Description("RINGLEADER_TASK", message, bool(task))
    if text := variable("TF_CONFIG"):
        with blame("TF_CONFIG"):
            message = tf_config.parse(formats.load_json(text))
        return Description("TF_CONFIG", message, bool(message.job_name))
    for name in _SIZE_VARIABLES:
        if variable(name) not in ("", "1"):
            # Running alone would give every rank a wrong sum and no error.
            raise FailedPreconditionError(
                f"{name} says that there are other ranks, but {NOTHING_SET}"
            )
    return None


def split_addresses(text: str) -> list[str]:
    """Split a list of addresses at commas or white space."""
    return text.replace(",", " ").split()
