"""Context: a program's handle on its devices."""

import atexit
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ringleader.client.discovery import DiscoveredCluster, discover
from ringleader.client.dispatch import collectives, placement
from ringleader.client.dispatch.device import DeviceSet
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import RemoteValue
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.client import Client
from ringleader.client.execution.executor import Executor, check_mode
from ringleader.client.execution.operation import Operation
from ringleader.client.execution.scheduler import Scheduler
from ringleader.client.tensors import ragged
from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.ragged import RaggedTensor
from ringleader.client.tensors.tensor import Tensor
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import ClusterSpec, find_task
from ringleader.cluster.config.tls import TLS
from ringleader.cluster.rpc import loop
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.device_name import LOCAL_TASK
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, RingleaderError
from ringleader.core.ops import OpDef
from ringleader.core.process import exit_status
from ringleader.core.text import listing, quoted
from ringleader.proto.worker_pb2 import Op
from ringleader.runtime.memory import MemoryUsage
from ringleader.runtime.ops import collective_ops
from ringleader.runtime.ops.stream_ops import nothing

_LEADER_TIMEOUT = 30.0
_LOCAL_CLUSTER = ClusterSpec({"localhost": ["localhost:0"]})


class Context:
    """Places ops and waits for them. It is the default context until it is closed.

    `Context()` has only this process's devices; `connect` makes one with workers, and explains
    the options.
    """

    def __init__(
        self, *, mode: str = "async", soft_placement: bool = False, log_placement: bool = False
    ) -> None:
        self._open(None, mode, soft_placement, log_placement)

    def _open(self, cluster: DiscoveredCluster | None, mode: str, soft: bool, logged: bool) -> None:
        self._client = Client(cluster, mode)
        self._client.logs_placement = logged
        self._devices = DeviceSet(self._client, soft=soft)
        if logged:
            placement.show_log()
        placement.open_contexts.append(self._devices)
        atexit.register(self._at_exit)

    @property
    def _spec(self) -> ClusterSpec:
        return cluster.spec if (cluster := self._client.cluster) else _LOCAL_CLUSTER

    @property
    def tasks(self) -> list[str]:
        """The cluster's tasks, in order."""
        return self._spec.tasks

    def job_tasks(self, job: str) -> list[str]:
        """Return one job's tasks, in order."""
        return self._spec.job_tasks(job)

    @property
    def devices(self) -> list[str]:
        """The devices of the cluster's tasks, in order. Without workers, this process's."""
        return list(self._devices.remote or self._devices.own)

    @property
    def leader(self) -> str:
        """The leader's task. It waits up to 30 seconds for an election.

        A leader that `update_cluster` has removed is given by its own name for itself.
        """
        self._client.check_open()
        if (cluster := self._client.cluster) is None:
            return LOCAL_TASK
        return loop.run(cluster.find_leader(Deadline(_LEADER_TIMEOUT)))

    @contextlib.contextmanager
    def device(self, name: Any) -> Iterator[str]:
        """Place the calling thread's new ops on a device or task, and give the full name."""
        self._client.check_open()
        outer = scope.device
        own = outer if outer is not None and outer.client is self._client else None
        with scope.changed(device=(found := self._devices.find(name, own))):
            yield found

    def placement_policy(self, policy: str) -> contextlib.AbstractContextManager[None]:
        """Choose what the calling thread's ops do with an input that is on another device.

        "silent" copies it, "warn" copies it with a warning, and "explicit" refuses it. Constants
        and `to_device` are always allowed.
        """
        if policy not in placement.POLICIES:
            choices = listing(placement.POLICIES)
            raise InvalidArgumentError(f"the policy must be one of {choices}, not {quoted(policy)}")
        return scope.changed(policy=policy)

    @property
    def executor(self) -> Executor:
        """The calling thread's own executor."""
        return self._client.executor

    @contextlib.contextmanager
    def use_executor(self, executor: Executor) -> Iterator[Executor]:
        """Send the calling thread's new ops through another executor. It waits for neither."""
        if not isinstance(executor, Executor):
            raise InvalidTypeError(f"expected an Executor, not {type(executor).__name__}")
        with self._client.using(executor):
            yield executor

    def wait(self, timeout: float | None = None) -> None:
        """Wait for every executor. Raise the root cause of any failure, and clear it."""
        self._client.wait(Deadline(timeout))

    def all_reduce(
        self, tensors: Iterable[Tensor], op: str = "sum", *, timeout: float | None = None
    ) -> list[Tensor]:
        """Combine one tensor from each device by "sum", "mean", "prod", "min" or "max".

        Returns the result on each of those devices, in the same order.
        """
        return self._collective(collective_ops.all_reduce, tensors, (op,), timeout)

    def reduce_scatter(
        self, tensors: Iterable[Tensor], op: str = "sum", *, timeout: float | None = None
    ) -> list[Tensor]:
        """Reduce, and split the result's rows among the devices as `numpy.array_split` does."""
        return self._collective(collective_ops.reduce_scatter, tensors, (op,), timeout)

    def all_gather(self, tensors: Iterable[Any], *, timeout: float | None = None) -> list[Any]:
        """Give each tensor's device all of them, concatenated along axis 0. They may be ragged."""
        if isinstance(tensors, list | tuple) and any(isinstance(t, RaggedTensor) for t in tensors):
            return ragged.gather(tensors, lambda parts: self.all_gather(parts, timeout=timeout))
        return self._collective(collective_ops.all_gather, tensors, (), timeout)

    def all_to_all(
        self, tensors: Iterable[Tensor], *, timeout: float | None = None
    ) -> list[Tensor]:
        """Split each tensor's rows among the devices, and concatenate what each device gets."""
        return self._collective(collective_ops.all_to_all, tensors, (), timeout)

    def broadcast(
        self, tensor: Tensor, devices: Iterable[str], *, timeout: float | None = None
    ) -> list[Tensor]:
        """Return a copy of a tensor on each of several devices or tasks."""
        if isinstance(devices, str) or not isinstance(devices, Iterable):
            raise InvalidTypeError("broadcast takes a list of devices")
        outputs = collectives.broadcast(self._devices, value_of(tensor), devices, timeout)
        return [*map(Tensor, outputs)]

    def _collective(
        self, op: OpDef, tensors: Iterable[Tensor], options: tuple[Any, ...], timeout: float | None
    ) -> list[Tensor]:
        if isinstance(tensors, Tensor) or not isinstance(tensors, Iterable):
            raise InvalidTypeError(f"{op.name} takes a list with one tensor for each device")
        values = [value_of(tensor) for tensor in tensors]
        return [*map(Tensor, collectives.exchange(self._devices, op, values, options, timeout))]

    def barrier(self, *, timeout: float | None = None) -> None:
        """Have no task start this executor's later ops until all have finished its earlier ones."""
        seconds(timeout)
        if members := tuple(device for device in self._devices.remote if device.number == 0):
            call = {"devices": members, "options": (), "timeout": timeout}
            dispatch(collective_ops.barrier, [], call)

    def publish(self, name: str, value: Any) -> None:
        """Keep a tensor or a variable on its workers under a name, after this context has closed.

        It waits until the value has been computed. A tensor is published as it is now, and a
        variable is shared. Data in this process goes to the scope's device, or to the first worker.
        """
        # Not at the top: it loads the sharded device, and would slow every process's start.
        from ringleader.client.publishing import names

        names.publish(self._devices, name, value)

    def lookup(self, name: str) -> Any:
        """Return the tensor or variable that any client has published under a name, uncopied."""
        from ringleader.client.publishing import names

        return names.lookup(self._devices, name)

    def unpublish(self, name: str) -> None:
        """Free a name. Clients that hold its tensor or variable keep it."""
        from ringleader.client.publishing import names

        names.unpublish(self._devices, name)

    def published(self) -> list[str]:
        """Return the names that `lookup` would find, sorted."""
        from ringleader.client.publishing import names

        return names.published(self._devices)

    def update_cluster(self, spec: Any, *, timeout: float | None = 20) -> None:
        """Change which workers this context uses, and no other context's view.

        `spec` is a ClusterSpec, its dict, or anything with a `.spec`. New tasks must answer within
        `timeout`, or nothing changes. Tasks that stay keep their tensors. Before any is removed,
        the ops that are pending finish.
        """
        self._client.update_cluster(spec, Deadline(timeout), self._devices.update)

    def is_alive(self, subject: str | Tensor) -> bool:
        """Whether a task is up, however busy, or whether a tensor's worker still holds it."""
        self._client.check_open()
        if isinstance(subject, Tensor):
            value = subject._view.base.value if subject._view_depth else subject._identity
            remote = (leaf for leaf in value.leaves() if isinstance(leaf, RemoteValue))
            return all(not x.producer.error and x.connection.is_alive() for x in remote)
        cluster, task = self._client.cluster, find_task(self._spec, subject)
        return cluster is None or loop.run(cluster.is_alive(task))

    def memory_usage(self, device: str) -> MemoryUsage:
        """Return what this context holds on a device: `current` and `peak` bytes, and `tensors`."""
        target = self._devices.find(device)
        if target.custom:
            raise InvalidArgumentError(f"{target} holds nothing itself: ask for a real device")
        if target.is_local:
            return target.counter.usage
        connection, scheduler = self._client.connection(target.task), Scheduler(False, 0)
        # Tensors that have been dropped must be released before they are counted.
        streams = [stream for stream in connection.streams if stream.idle]
        flushes = [Operation(nothing.name, target, scheduler, s, calling_line()) for s in streams]
        for flush in flushes:
            flush.template = Op(name=nothing.name)
        scheduler.submit(flushes)
        return loop.run(connection.measure_memory(target.number))

    def close(self) -> None:
        """Disconnect without waiting, and raise a stored failure that nobody has read.

        Workers drop this context's ops and free its tensors. Leaving its `with` block waits first.
        """
        self._finish(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if exit_status.is_success(error):
            self._finish(wait=True)
        else:
            self._disconnect()

    def _at_exit(self) -> None:
        try:
            self.__exit__(None, exit_status.fatal_exception(), None)
        except RingleaderError as error:
            exit_status.fail(error)

    def _finish(self, *, wait: bool) -> None:
        try:
            unread = self._client.unread_failure(wait=wait)
        finally:
            self._disconnect()
        if unread:
            raise unread.reworded()

    def _disconnect(self) -> None:
        atexit.unregister(self._at_exit)
        with contextlib.suppress(ValueError):
            placement.open_contexts.remove(self._devices)
        self._client.close()

    def __repr__(self) -> str:
        return f"<Context of {len(self.tasks)} tasks{', closed' if self._client.closed else ''}>"


def connect(
    target: Any = None,
    *,
    mode: str = "async",
    timeout: float | None = 60,
    token: str | None = None,
    tls: TLS | None = None,
    min_tasks: int | None = None,
    address_map: Mapping[str, str] | None = None,
    soft_placement: bool = False,
    log_placement: bool = False,
) -> Context:
    """Connect to a cluster's workers, and return the new default context.

    `target` is anything with a `.spec`, a ClusterSpec or its dict, a file, or the address of any
    worker or a list of them. None reads the environment. `timeout` bounds the wait for every
    task, or for `min_tasks` of them. `address_map` maps a task's address to one that is reachable
    from here, such as a port-forward's.

    With `soft_placement`, a name such as "GPU:0" that fits no device of its task means the task's
    first. With `log_placement`, each op and its device go to the `ringleader.placement` logger,
    which also says when a GPU's op goes through the host.
    """
    check_mode(mode)
    token = getattr(target, "token", None) if token is None else token
    settings = Settings.resolve(token=token, tls=tls)
    cluster = discover(target, settings, Deadline(timeout), min_tasks, address_map)
    context = Context.__new__(Context)
    context._open(cluster, mode, soft_placement, log_placement)
    return context
