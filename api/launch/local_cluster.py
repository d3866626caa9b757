"""LocalCluster: worker processes on this machine."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ringleader.cluster.config.address import LOOPBACK
from ringleader.cluster.config.settings import Settings, StorageSettings
from ringleader.cluster.config.spec import ClusterSpec, blame, find_task, whole_number
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import ClusterClient, unreachable
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.server_def import MAX_CPU_COUNT, ServerDef
from ringleader.core.deadline import Deadline
from ringleader.core.device_name import DeviceName
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError, UnavailableError
from ringleader.launch import process_tree, processes, user_modules
from ringleader.proto.cluster_pb2 import TaskDescription

MAX_WORKERS = 1024
_WORKER = "ringleader.launch.worker_process"
_START_TIMEOUT = 60.0
_POLL_SECONDS = 0.025


class LocalCluster:
    """Starts `workers` processes on loopback, or `{job: count}`, and waits until one leads.

    The workers stop when it is closed, and also if this process dies. Each loads `imports`, the
    same modules or .py files that this program would, and may use the files under `data_root`.
    """

    def __init__(
        self,
        workers: int | Mapping[str, int],
        *,
        cpus_per_task: int = 1,
        imports: Iterable[str] = (),
        data_root: Any = None,
    ) -> None:
        roots = None if data_root is None else StorageSettings.join_roots(data_root)
        self._storage = {} if roots is None else {"RINGLEADER_DATA_ROOT": roots}
        names = [str(imports)] if isinstance(imports, str | os.PathLike) else [*map(str, imports)]
        # Both are fixed now, so that a worker that is restarted finds the same files.
        self._directory = os.getcwd()
        path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        self._imports = json.dumps([names, user_modules.locate(names), path])
        with blame("the number of workers"):
            jobs = workers if isinstance(workers, Mapping) else {"worker": workers}
            counts = {job: whole_number(count, 0, MAX_WORKERS) for job, count in jobs.items()}
            whole_number(sum(counts.values()), 1, MAX_WORKERS)
        with blame("cpus_per_task"):
            self._cpu_count = whole_number(cpus_per_task, 1, MAX_CPU_COUNT)
        self._token = processes.token_for_children()
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._owner: int | None = os.getpid()
        self._ports = contextlib.ExitStack()
        atexit.register(self.close)
        try:
            self._spec = ClusterSpec({job: self._addresses(n) for job, n in counts.items()})
            for task in self._spec.tasks:
                self._launch(task)
            self._await(self._spec.tasks, need_leader=True)
        except BaseException:
            self.close()
            raise

    @property
    def spec(self) -> ClusterSpec:
        """The workers' addresses."""
        return self._spec

    @property
    def token(self) -> str:
        """The workers' token. `connect(cluster)` finds it by itself."""
        return self._token

    @property
    def pids(self) -> list[int]:
        """The process id of each task, in order."""
        return [child.pid for child in self._children.values()]

    def kill(self, task: int | str) -> None:
        """Kill a worker without warning. `task` is a position in `spec.tasks`, or a name."""
        child = self._children[self._name(task)]
        child.kill()
        child.wait()

    def restart(self, task: int | str) -> None:
        """Kill a worker if it is running, start it again, and wait until it answers."""
        if self._owner is None:
            raise FailedPreconditionError("the cluster is closed")
        self.kill(task)
        self._launch(self._name(task))
        self._await([self._name(task)], need_leader=False)

    def close(self) -> None:
        """Stop the workers, and wait until they have gone."""
        if self._owner == os.getpid():
            self._owner = None
            atexit.unregister(self.close)
            with self._ports:
                process_tree.end(self._children.values())

    def _suspend(self) -> None:
        """Stop this process and the workers until it is continued."""
        process_tree.suspend_with(self._children.values())

    def _addresses(self, count: int) -> list[str]:
        return [f"{LOOPBACK}:{processes.reserve_port(self._ports)}" for _ in range(count)]

    def _name(self, task: int | str) -> str:
        if isinstance(task, str):
            return find_task(self._spec, task)
        with blame("task"):
            tasks = self._spec.tasks
            return tasks[whole_number(task, -len(tasks), len(tasks) - 1)]

    def _launch(self, task: str) -> None:
        name = DeviceName.parse(task)
        server_def = ServerDef(self._spec, name.job, name.task, cpu_count=self._cpu_count)
        threads = str(processes.cores_each(len(self._spec.tasks)))
        ours = processes.own_ports(self._spec.tasks.index(task)) | {
            "RINGLEADER_TOKEN": self._token,
            # For `ringleader status PID`.
            "RINGLEADER_CLUSTER": ",".join(map(self._spec.address, self._spec.tasks)),
            "RINGLEADER_LEASE": "",
            "RINGLEADER_DRAIN_TIMEOUT": "1",
        }
        child = self._children[task] = subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER, str(os.getpid()), self._imports],
            stdin=subprocess.PIPE,
            cwd=self._directory,
            env={"OMP_NUM_THREADS": threads, **os.environ, **ours, **self._storage},
            # So that Ctrl-C in the user's terminal interrupts their program and not its workers.
            start_new_session=True,
        )
        assert child.stdin is not None
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write(server_def.to_bytes())

    def _await(self, tasks: list[str], *, need_leader: bool) -> None:
        cluster_client = ClusterClient(Identity(), Settings.resolve(token=self._token))
        peers = [channels.Peer(self._spec.address(task), Identity(task=task)) for task in tasks]
        deadline = Deadline(_START_TIMEOUT + len(tasks))
        while True:
            replies = loop.run(cluster_client.ask_all(peers, 5))
            leaders = [reply.leader for reply in replies if isinstance(reply, TaskDescription)]
            has_leader = len(set(leaders)) == 1 and all(leaders)
            if len(leaders) == len(peers) and (has_leader or not need_leader):
                return
            for task in tasks:
                if (status := self._children[task].poll()) is not None:
                    raise UnavailableError(
                        f"{task} {processes.describe_exit(status)} as it started"
                    )
            if deadline.expired:
                raise DeadlineExceededError(f"not ready after {deadline}{unreachable(replies)}")
            time.sleep(_POLL_SECONDS * max(1, len(tasks) / 4))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalCluster {self._spec.as_dict()}>"
