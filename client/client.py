"""The state behind a Context: its connections, its executors, and each thread's scopes."""

from __future__ import annotations

import atexit
import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from ringleader.client.devices.device import DeviceSet
from ringleader.client.discovery import ClusterView, rediscover
from ringleader.client.execution.connection import Connection
from ringleader.client.execution.executor import Executor, check_mode
from ringleader.client.execution.scheduler import Scheduler
from ringleader.client.scopes import scope
from ringleader.cluster.rpc import forking
from ringleader.core import exit_status
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    PeerLostError,
    RingleaderError,
)
from ringleader.runtime.memory import Ledger

_CLOSING_SECONDS = 2.0


class _ThreadExecutor(threading.local):
    executor: Executor | None = None


# The last is the default. Closing it brings back the one before.
_open: list[Client] = []
_fallback: list[Client] = []


def current() -> Client:
    """Return the client of the thread's device scope, or else the default one."""
    if scope.device is not None:
        return scope.device.client
    if latest := _open[-1:]:
        return latest[0]
    if not _fallback:
        # Nobody holds this one, so nobody could clear an asynchronous error from it.
        _fallback.append(Client(None, "sync"))
    return _fallback[0]


class Client:
    """`view` is None if there is no cluster."""

    def __init__(self, view: ClusterView | None, mode: str) -> None:
        self.view = view
        self.devices = DeviceSet(self, view.cpu_counts if view else {})
        self.local_ledger = Ledger()
        self.logs_placement = self.closed = False
        self._mode = check_mode(mode)
        self._lock = threading.RLock()
        self._updating = threading.Lock()
        self._thread = _ThreadExecutor()
        self._connections: dict[str, Connection] = {}
        self._schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()

    def make_default(self) -> None:
        """Take the ops that name no context, until closed."""
        _open.append(self)
        atexit.register(self._at_exit)

    @property
    def executor(self) -> Executor:
        """The calling thread's executor."""
        if self._thread.executor is None:
            self._thread.executor = self._enlist(Executor(self._mode))
        return self._thread.executor

    @contextlib.contextmanager
    def using(self, executor: Executor) -> Iterator[Executor]:
        """Give the calling thread another executor for a block."""
        previous = self._thread.executor
        try:
            self._thread.executor = self._enlist(executor)
            yield executor
        finally:
            self._thread.executor = previous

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
        assert self.view is not None
        with self._lock:
            self.check_open()
            view, connection = self.view, self._connections.get(task)
            if task not in view.peers:
                raise InvalidArgumentError(f"there is no task {task} since update_cluster")
            if connection is None or connection.lost:
                replaces = connection.id if connection else ""
                self._connections[task] = Connection(
                    view.peers[task], view.me, view.settings, replaces
                )
            return self._connections[task]

    def introduce(self, tasks: Iterable[str]) -> dict[str, Any]:
        """See `ClusterView.introduce`."""
        return self.view.introduce(tasks) if self.view else {}

    def update_cluster(self, target: Any, deadline: Deadline) -> None:
        """Move to another view, and close the connections that it leaves out."""
        self.check_open()
        if not self._updating.acquire(timeout=deadline.remaining):
            raise DeadlineExceededError(
                f"another update_cluster was still running after {deadline}"
            )
        try:
            ended = self._change_view(target, deadline)
        except DeadlineExceededError as error:
            raise error.reworded(f"update_cluster changed nothing: {error}") from None
        finally:
            self._updating.release()
        patience = Deadline(_CLOSING_SECONDS)
        for task, connection in ended.items():
            loss = PeerLostError(f"update_cluster removed {connection.peer}", tasks=[task])
            connection.close(loss, patience)

    def _change_view(self, target: Any, deadline: Deadline) -> dict[str, Connection]:
        if (old := self.view) is None:
            raise FailedPreconditionError("this context has no cluster: make one with connect")
        new = rediscover(old, target, deadline)
        leaving = [task for task, peer in old.peers.items() if new.peers.get(task) != peer]
        if any(not self._connections[task].lost for task in leaving if task in self._connections):
            # An op on a task that stays may be reading from one that goes.
            for scheduler in self._all_schedulers():
                scheduler.wait(scheduler.pending(), deadline)
        with self._lock:
            self.check_open()
            self.view = new
            self.devices.update(new.cpu_counts)
            return {
                task: self._connections.pop(task) for task in leaving if task in self._connections
            }

    def wait(self, deadline: Deadline) -> None:
        """Wait for every executor, raise the earliest failure, and clear them all."""
        if self.view:
            forking.refuse_child()
        schedulers = self._all_schedulers()
        work = [(scheduler, scheduler.pending()) for scheduler in schedulers]
        errors = {scheduler: scheduler.wait(pending, deadline) for scheduler, pending in work}
        failed = sorted((s for s in schedulers if errors[s]), key=lambda s: s.failed_at)
        for scheduler in failed:
            scheduler.clear_error(errors[scheduler])
        if failed and (first := errors[failed[0]]):
            raise first.reworded()

    def finish(self, *, wait: bool) -> None:
        """Close, and raise the earliest failure that the program has not been told of."""
        if self.closed or forking.is_child:
            self.close()
            return
        try:
            for scheduler in self._all_schedulers() if wait else ():
                scheduler.wait(scheduler.pending(), Deadline(None))
            unread = self._unread_failure()
        finally:
            self.close()
        if unread:
            raise unread.reworded()

    def _unread_failure(self) -> RingleaderError | None:
        schedulers = sorted(self._all_schedulers(), key=lambda scheduler: scheduler.failed_at)
        failures = [(s.error, s.generation.reported) for s in schedulers if s.error]
        # An executor whose op used another's failed output holds a copy of the same error.
        read = {error.args for error, reported in failures if reported}
        return next((error for error, _ in failures if error.args not in read), None)

    def _at_exit(self) -> None:
        if exit_status.fatal_exception():
            self.close()
            return
        try:
            self.finish(wait=True)
        except RingleaderError as error:
            exit_status.fail(error)

    def check_open(self) -> None:
        """Raise if the context is closed."""
        if self.closed:
            raise FailedPreconditionError("the context is closed")
        if forking.is_child and self.view:
            forking.refuse_child()

    def close(self) -> None:
        """Disconnect. Workers drop this context's ops and free its tensors."""
        if forking.is_child:
            self._lock = threading.RLock()  # A thread of the parent's may have held it.
        with self._lock:
            if self.closed:
                return
            self.closed = True
        atexit.unregister(self._at_exit)
        if self in _open:
            _open.remove(self)
        if not forking.is_child:
            patience = Deadline(_CLOSING_SECONDS)
            for connection in list(self._connections.values()):
                connection.close(FailedPreconditionError("the context is closed"), patience)
            for scheduler in self._all_schedulers():
                scheduler.stop_outliving()

    def _enlist(self, executor: Executor) -> Executor:
        with self._lock:
            self._schedulers.add(executor._scheduler)
        return executor

    def _all_schedulers(self) -> list[Scheduler]:
        with self._lock:
            return list(self._schedulers)
