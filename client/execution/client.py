"""Client: a context's connections to workers, and its executors."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ringleader.client.discovery import DiscoveredCluster, rediscover
from ringleader.client.execution.connection import Connection
from ringleader.client.execution.executor import Executor, check_mode
from ringleader.client.execution.holdings import Holdings
from ringleader.client.execution.operation import failed_owners
from ringleader.client.execution.scheduler import Scheduler
from ringleader.cluster.rpc import forking
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    PeerLostError,
    RingleaderError,
)

_CLOSING_SECONDS = 2.0


class _ThreadExecutor(threading.local):
    executor: Executor | None = None


class Client:
    """`cluster` is None for a context with no workers."""

    def __init__(self, cluster: DiscoveredCluster | None, mode: str) -> None:
        self.cluster = cluster
        self.holdings = Holdings()
        self.logs_placement = self.closed = False
        self._mode = check_mode(mode)
        self._lock = threading.RLock()
        self._updating = threading.Lock()
        self._thread = _ThreadExecutor()
        self._connections: dict[str, Connection] = {}
        self._schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()

    @property
    def executor(self) -> Executor:
        """The calling thread's executor."""
        if self._thread.executor is None:
            self._thread.executor = self._register(Executor(self._mode))
        return self._thread.executor

    @contextlib.contextmanager
    def using(self, executor: Executor) -> Iterator[Executor]:
        """Give the calling thread another executor for a block."""
        previous = self._thread.executor
        try:
            self._thread.executor = self._register(executor)
            yield executor
        finally:
            self._thread.executor = previous

    def synchronously(self) -> contextlib.AbstractContextManager[Executor]:
        """Run a block's ops on a new sync executor, apart from the failures of any other."""
        return self.using(Executor("sync"))

    def scheduler(self) -> Scheduler:
        """Return the scheduler for the calling thread's next op."""
        if self.closed or forking.is_child:
            self.check_open()
        return (self._thread.executor or self.executor)._scheduler

    def connection(self, task: str) -> Connection:
        """Return the connection with a task, starting afresh if the last one was lost."""
        connection = self._connections.get(task)
        if connection is not None and not connection.lost:
            return connection
        assert self.cluster is not None
        with self._lock:
            self.check_open()
            cluster, connection = self.cluster, self._connections.get(task)
            if task not in cluster.peers:
                raise InvalidArgumentError(f"there is no task {task} since update_cluster")
            if connection is None or connection.lost:
                replaces = connection.id if connection else ""
                self._connections[task] = Connection(
                    cluster.peers[task], cluster.me, cluster.settings, replaces, self.holdings
                )
            return self._connections[task]

    def introduce(self, tasks: Iterable[str]) -> dict[str, Any]:
        """See `DiscoveredCluster.introduce`."""
        return self.cluster.introduce(tasks) if self.cluster else {}

    def update_cluster(
        self, target: Any, deadline: Deadline, on_change: Callable[[], None]
    ) -> None:
        """Move to another set of tasks, and close the connections to those that it leaves out."""
        self.check_open()
        if not self._updating.acquire(timeout=deadline.remaining):
            raise DeadlineExceededError(
                f"another update_cluster was still running after {deadline}"
            )
        try:
            ended = self._change_cluster(target, deadline)
            on_change()
        except DeadlineExceededError as error:
            raise error.reworded(f"update_cluster changed nothing: {error}") from None
        finally:
            self._updating.release()
        closing = Deadline(_CLOSING_SECONDS)
        for task, connection in ended.items():
            loss = PeerLostError(f"update_cluster removed {connection.peer}", tasks=[task])
            connection.close(loss, closing)

    def _change_cluster(self, target: Any, deadline: Deadline) -> dict[str, Connection]:
        if (old := self.cluster) is None:
            raise FailedPreconditionError("this context has no cluster: make one with connect")
        new = rediscover(old, target, deadline)
        leaving = [task for task, peer in old.peers.items() if new.peers.get(task) != peer]
        if any(not self._connections[task].lost for task in leaving if task in self._connections):
            # An op on a task that stays may be reading from one that goes.
            for scheduler in self._all_schedulers():
                scheduler.wait(deadline)
        with self._lock:
            self.check_open()
            self.cluster = new
            return {
                task: self._connections.pop(task) for task in leaving if task in self._connections
            }

    def wait(self, deadline: Deadline) -> None:
        """Wait for every executor, raise the earliest failure, and clear them all."""
        if self.cluster:
            forking.refuse_child()
        schedulers = self._all_schedulers()
        work = [(scheduler, scheduler.pending()) for scheduler in schedulers]
        errors = {scheduler: scheduler.wait(deadline, pending) for scheduler, pending in work}
        failed = sorted((s for s in schedulers if errors[s]), key=lambda s: s.failed_at)
        for scheduler in failed:
            scheduler.clear_error(errors[scheduler])
        if failed and (first := errors[failed[0]]):
            raise first.reworded()

    def unread_failure(self, *, wait: bool) -> RingleaderError | None:
        """Return the earliest stored failure that the program has not been told of."""
        if self.closed or forking.is_child:
            return None
        for scheduler in self._all_schedulers() if wait else ():
            scheduler.wait()
        schedulers = sorted(self._all_schedulers(), key=lambda scheduler: scheduler.failed_at)
        # An executor whose op used another's failed output stores the same error.
        read = {s.error for s in schedulers if s.reported}
        return next((s.error for s in schedulers if s.error and s.error not in read), None)

    def check_open(self) -> None:
        """Raise if the context is closed."""
        if self.closed:
            raise FailedPreconditionError("the context is closed")
        if forking.is_child and self.cluster:
            forking.refuse_child()

    def close(self) -> None:
        """Disconnect. Workers drop this context's ops and free its tensors."""
        if forking.is_child:
            self._lock = threading.RLock()  # A thread of the parent's may have held it.
        with self._lock:
            if self.closed:
                return
            self.closed = True
        if not forking.is_child:
            closing = Deadline(_CLOSING_SECONDS)
            for connection in list(self._connections.values()):
                connection.close(FailedPreconditionError("the context is closed"), closing)
            failed_owners.difference_update(self._all_schedulers())

    def _register(self, executor: Executor) -> Executor:
        with self._lock:
            self._schedulers.add(executor._scheduler)
        return executor

    def _all_schedulers(self) -> list[Scheduler]:
        with self._lock:
            return list(self._schedulers)
