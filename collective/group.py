"""Group: collectives on NumPy arrays, for a program that runs on every rank."""

import functools
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

import numpy as np

from ringleader.cluster import loop
from ringleader.collective import operations
from ringleader.collective.assembly import Topology
from ringleader.collective.call_queue import CallQueue
from ringleader.collective.communicator import Communicator
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError


class Group:
    """The ranks of a job, as one of them sees it. `ringleader.init` makes one.

    Calls match across ranks in the order made. Each takes `timeout`, in seconds, and
    `async_op=True`, which returns a `concurrent.futures.Future` and borrows the call's arrays
    until it is done.
    """

    def __init__(
        self, member: Communicator, topology: Topology, epoch: int, on_close: Callable[[], None]
    ) -> None:
        self._member = member
        self._topology = topology
        self._epoch = epoch
        self._on_close = on_close
        self._queue = CallQueue()
        self._closed = False

    @property
    def rank(self) -> int:
        """This process's place in the group. Ranks follow task order, whoever leads."""
        return self._member.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._member.size

    @property
    def local_rank(self) -> int:
        """This process's place among the ranks on its host."""
        hosts = self._topology.hosts
        return hosts[: self.rank].count(hosts[self.rank])

    @property
    def local_size(self) -> int:
        """The number of ranks on this host."""
        return self._topology.hosts.count(self._topology.hosts[self.rank])

    @property
    def tasks(self) -> list[str]:
        """Each rank's task."""
        return [peer.identity.task for peer in self._member.mesh.peers]

    @property
    def leader(self) -> str:
        """The cluster's present leader, waiting for an election if need be."""
        if self._closed:
            raise FailedPreconditionError("the group is closed")
        node = self._member.mesh.plane.node
        return loop.run(node.find_leader(Deadline(self._member.timeout)))

    @property
    def epoch(self) -> int:
        """How many groups of these tasks came before this one."""
        return self._epoch

    @property
    def transport(self) -> str:
        """How the ranks are joined: "shm", "tcp", "grpc" or "mixed"."""
        return self._topology.transport

    def all_reduce(
        self,
        x: Any,
        op: str = "sum",
        *,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Combine every rank's `x` by "sum", "mean", "prod", "min" or "max".

        Returns a new array and leaves `x` alone, unless given `out`; `out=x` works in place.
        """
        if type(x) is np.ndarray and type(op) is str and not (async_op or self._queue.pending):
            result = self._member.reduce_again(x, op, out, timeout)
            if result is not None:
                return result
        return self._call(operations.all_reduce, (x, op, out), timeout, async_op)

    def barrier(self, *, timeout: float | None = None, async_op: bool = False) -> Any:
        """Wait until every rank has made this call."""
        return self._call(operations.barrier, (), timeout, async_op)

    def abort(self, reason: str) -> None:
        """Break the group: on every rank, pending and later calls raise AbortedError."""
        self._member.abort(f"aborted the group: {reason}")

    def close(self) -> None:
        """Finish the asynchronous calls, and leave. The worker stops with its last group."""
        if self._closed or loop.inherited():
            return
        self._closed = True
        try:
            self._queue.close()
        finally:
            self._member.close()
            self._on_close()

    def _call(
        self,
        operation: Callable[..., Any],
        arguments: tuple[Any, ...],
        timeout: float | None,
        async_op: bool,
    ) -> Any:
        if not (async_op or self._queue.pending):
            return self._member.perform(operation, *arguments, timeout=timeout)
        if not async_op and self._queue.is_current_thread:
            raise FailedPreconditionError("in a future's callback, pass async_op=True")
        call = functools.partial(self._member.perform, operation, *arguments, timeout=timeout)
        future = self._queue.submit(call)
        try:
            return future if async_op else future.result()
        except KeyboardInterrupt:
            self._member.abort("was interrupted by KeyboardInterrupt")
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is not None and self._queue.pending:
            self._member.abort(f"raised {kind.__name__} with calls pending")
        self.close()

    def __repr__(self) -> str:
        return f"<Group rank {self.rank} of {self.size} over {self.transport}>"
