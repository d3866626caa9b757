"""TF_CONFIG, as TensorFlow and the Kubeflow operators write it."""

from typing import Any

from ringleader.cluster.config.field_names import known_fields
from ringleader.cluster.config.spec import ClusterSpec, blame, encode_spec, whole_number
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted
from ringleader.proto.server_def_pb2 import ServerDef

_FIELDS = ["cluster", "sparseCluster", "task"]


def resembles(document: dict[str, Any]) -> bool:
    """Whether a JSON object is a TF_CONFIG rather than a ServerDef."""
    fields = {key.lower(): value for key, value in document.items()}
    if isinstance(fields.get("task"), dict):
        return True
    # A ServerDef's cluster holds lists of objects; a TF_CONFIG's holds addresses.
    cluster = fields.get("cluster")
    jobs = cluster.values() if isinstance(cluster, dict) else ()
    members = [m for job in jobs if isinstance(job, list | dict) for m in job]
    return any(isinstance(member, str) for member in members)


def parse(document: dict[str, Any]) -> ServerDef:
    """Translate a TF_CONFIG document."""
    task = known_fields(document, _FIELDS).get("task") or {}
    if not isinstance(task, dict):
        raise InvalidTypeError(f"task: expected a type and an index, not {quoted(task)}")
    task = known_fields(task, ["type", "index"], "task: ")
    job = task.get("type", "")
    if not isinstance(job, str):
        raise InvalidTypeError(f"task.type: expected a job's name, not {quoted(job)}")
    with blame("task.index"):
        index = whole_number(task.get("index", 0))

    jobs = jobs_in(document)
    if isinstance(jobs, dict) and (not jobs or (job == "evaluator" and job not in jobs)):
        # To TensorFlow both of these mean that the task works alone.
        job = job or "worker"
        jobs = {job: {index: "localhost:0"}}
    cluster = ClusterSpec(jobs)
    if job:
        with blame("task.type"):
            size = len(cluster.job_tasks(job))
        if "index" not in task and size > 1:
            raise InvalidArgumentError(f"task.index: missing, and job {job!r} has {size} tasks")
        with blame("task.index"):
            cluster.address(f"/job:{job}/task:{index}")
    return ServerDef(cluster=encode_spec(cluster), job_name=job, task_index=index)


def jobs_in(document: dict[str, Any]) -> Any:
    """Return the jobs as they are written, or none if they have no task between them."""
    fields = known_fields(document, _FIELDS)
    jobs = fields.get("cluster") or _expand_sparse(fields.get("sparseCluster")) or {}
    return {} if isinstance(jobs, dict) and not any(jobs.values()) else jobs


def is_partial(document: dict[str, Any], parsed: ServerDef) -> bool:
    """Whether a worker is told of no other, although there are or may be some.

    An operator that adds workers while a job runs gives each a map that holds only itself.
    """
    if parsed.job_name != "worker":
        return False
    workers = jobs_in(document).get("worker")
    return len(workers) == 1 and isinstance(workers, dict) if workers else parsed.task_index > 0


def _expand_sparse(jobs: Any) -> Any:
    """Older operators write `sparseCluster`, with capitalised jobs and null for an absent one."""
    if not isinstance(jobs, dict):
        return jobs
    return {job.lower(): tasks for job, tasks in jobs.items() if tasks}
