"""Group: collectives on NumPy arrays, for a program that runs on every rank."""

import atexit
import contextlib
import functools
import hashlib
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeAlias

import numpy as np

from ringleader.cluster import forking, loop
from ringleader.cluster.environment import MAX_RANKS
from ringleader.collective import assembly, operations
from ringleader.collective.call_queue import (
    BLOCKING_IN_CALLBACK,
    CallQueue,
    after,
    enforce,
    in_background,
    started_future,
)
from ringleader.collective.communicator import Communicator
from ringleader.collective.lineage import Formed, Lineage
from ringleader.collective.mailbox import Mailbox
from ringleader.collective.mesh import Charter
from ringleader.collective.operations import moving, objects, reducing
from ringleader.core.arguments import integer
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError, PeerLostError
from ringleader.core.text import quoted

Counts: TypeAlias = Sequence[int] | np.ndarray[Any, Any] | None


class Group:
    """The ranks of a job, as one of them sees it. `ringleader.init` makes one.

    Calls match across ranks in the order made. Each takes `timeout`, in seconds, and
    `async_op=True`, which returns a `concurrent.futures.Future` and borrows the call's arrays
    until it is done.
    """

    def __init__(self, formed: Formed, lineage: Lineage, root: "Group | None" = None) -> None:
        self._member, self._topology, self._epoch = formed
        self._lineage = lineage
        # For a split, the group from `init` or `regroup` that it descends from.
        self._root = root
        self._splits: set[Group] = set()
        self._mailbox = Mailbox(self._member.mesh)
        self._queue = CallQueue()
        self._closed = self._regrouped = False
        self._regrouping = threading.Lock()
        lineage.add(self)
        if root:
            root._splits.add(self)
        atexit.register(self._close_at_exit)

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
        """The generation of the group's membership: 0 at first, and higher after each regroup."""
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
        A dict of arrays is one fused call, and gives a dict.
        """
        if not (async_op or self._queue.pending):
            result = self._member.reduce_again(x, op, out, timeout)
            if result is not None:
                return result
        return self._call(reducing.all_reduce, (x, op, out), timeout, async_op)

    def reduce(
        self,
        x: Any,
        op: str = "sum",
        root: int = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `all_reduce`, but only the root gets the result. The others get None."""
        return self._call(reducing.reduce, (x, op, root), timeout, async_op)

    def reduce_scatter(
        self,
        x: Any,
        op: str = "sum",
        *,
        counts: Counts = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Reduce, and give each rank some of the result's rows.

        Rows are split as `numpy.array_split` does, or by `counts`, which every rank must give.
        """
        return self._call(reducing.reduce_scatter, (x, op, counts), timeout, async_op)

    def broadcast(
        self,
        x: Any,
        root: int = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Return the root's `x`, as a new array or in `out`. Off the root, `x` may be None."""
        return self._call(moving.broadcast, (x, root, out), timeout, async_op)

    def all_gather(
        self, x: Any, *, stack: bool = False, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Concatenate every rank's `x` along axis 0, where lengths may differ, or `stack` them.

        A scalar has length 1.
        """
        return self._call(moving.all_gather, (x, stack), timeout, async_op)

    def gather(
        self,
        x: Any,
        root: int = 0,
        *,
        stack: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `all_gather`, but only the root gets the result. The others get None."""
        return self._call(moving.gather, (x, root, stack), timeout, async_op)

    def scatter(
        self,
        x: Any,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Give each rank some rows of the root's `x`. Off the root, `x` may be None.

        Rows are split as `numpy.array_split` does, or by the root's `counts`.
        """
        return self._call(moving.scatter, (x, root, counts), timeout, async_op)

    def all_to_all(
        self, x: Any, *, counts: Counts = None, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Send some rows of `x` to each rank, and return what they sent here, concatenated.

        Rows are split as `numpy.array_split` does, or by `counts`, which may differ between ranks.
        """
        return self._call(moving.all_to_all, (x, counts), timeout, async_op)

    def broadcast_object(
        self, v: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a copy of the root's `v`, which is made of JSON values, bytes and arrays."""
        return self._call(objects.broadcast_object, (v, root), timeout, async_op)

    def all_gather_object(
        self, v: Any, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a list of every rank's `v`, which is made of JSON values, bytes and arrays."""
        return self._call(objects.all_gather_object, (v,), timeout, async_op)

    def barrier(self, *, timeout: float | None = None, async_op: bool = False) -> Any:
        """Wait until every rank has made this call."""
        return self._call(operations.barrier, (), timeout, async_op)

    def send(
        self,
        x: Any,
        dst: int,
        tag: int = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Send an array to one rank. It may block until that rank receives it."""
        sent = self._mailbox.send(x, dst, tag, self._deadline(timeout), blocking=not async_op)
        return sent if async_op else self._await(sent)

    def recv(
        self, src: int, tag: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return the next array that rank `src` sent here with this tag."""
        received = self._mailbox.receive(src, tag, self._deadline(timeout), blocking=not async_op)
        return received if async_op else received.result()

    def sendrecv(
        self,
        x: Any,
        dst: int,
        src: int,
        tag: int = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Send and receive at once, so that a ring of ranks cannot deadlock."""
        deadline = self._deadline(timeout)
        self._mailbox.check(src, "src", tag, blocking=not async_op)
        sent = self._mailbox.send(x, dst, tag, deadline, blocking=not async_op)
        received = self._mailbox.receive(src, tag, deadline, blocking=not async_op)
        both = after(sent, received)
        return both if async_op else self._await(both)

    def split(
        self, color: Any, key: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a new group of the ranks that gave the same `color`, or None if that is None.

        They are ranked by `key`, and then by their rank here. A color is an integer or a string.
        """
        return self._call(self._split, (color, key, timeout), timeout, async_op)

    def abort(self, reason: str) -> None:
        """Break the group: on every rank, pending and later calls raise AbortedError."""
        self._member.mesh.abort(f"aborted the group: {reason}")
        if self._regrouping.locked():
            self._lineage.interrupt(str(reason))

    def should_regroup(self, *, timeout: float | None = None, async_op: bool = False) -> Any:
        """Return, alike on every rank, whether a task is waiting for `regroup` to let it in."""
        return self._call(operations.anyone, (self._lineage.knocked,), timeout, async_op)

    def regroup(
        self, min_size: int = 1, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Close this group and its splits, and return a new one of the tasks that are alive.

        Every live member must call it, whether or not the group is broken. Restarted and evicted
        tasks are let in. If there are not `min_size` tasks and a leader within `timeout`, it
        raises DeadlineExceededError, and may be called again.
        """
        forking.refuse_child()
        deadline = self._deadline(timeout)
        if not 1 <= (min_size := integer(min_size, "min_size")) <= MAX_RANKS:
            raise InvalidArgumentError(f"min_size must be from 1 to {MAX_RANKS}, not {min_size}")
        if self._root:
            raise FailedPreconditionError("a split cannot regroup: regroup the group from init")
        call = functools.partial(self._regroup, min_size, deadline)
        return in_background(call) if async_op else call()

    def _regroup(self, min_size: int, deadline: Deadline) -> "Group":
        if not self._regrouping.acquire(blocking=False):
            raise FailedPreconditionError("the group is already regrouping")
        try:
            if self._closed:
                hint = ": use the one that regroup returned" if self._regrouped else ""
                raise FailedPreconditionError(f"the group is closed{hint}")
            failure = self._member.mesh.failure
            self._disband(deadline)
            if self._member.last_success or self._mailbox.is_used:
                self._lineage.is_novice = False
            lost = failure.tasks if isinstance(failure, PeerLostError) else ()
            successor = Group(self._lineage.form(min_size, lost, deadline), self._lineage)
            self._regrouped = True
        finally:
            self._regrouping.release()
        self.close()
        return successor

    def close(self) -> None:
        """Finish the asynchronous calls, and leave. The worker stops with its last group.

        A `recv` that is still pending is cancelled.
        """
        if self._closed or forking.is_child:
            return
        self._closed = True
        atexit.unregister(self._close_at_exit)
        with contextlib.ExitStack() as closing:
            closing.callback(self._lineage.remove, self)
            if self._root:
                self._root._splits.discard(self)
            elif not self._regrouped:
                closing.callback(self._lineage.give_up_seat)
            self._leave()

    def _leave(self) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(self._member.close)
            closing.callback(self._mailbox.close)
            self._queue.close()

    def _disband(self, deadline: Deadline) -> None:
        """Leave this group and its splits, letting their calls finish if they still can."""
        meshes = [group._member.mesh for group in (self, *self._splits)]
        for mesh in meshes:
            mesh.regrouping = True
            if failure := meshes[0].failure:
                mesh.fail(failure)

        def give_up() -> None:
            for mesh in meshes:
                mesh.abort("regrouped with calls pending")

        enforce(deadline, disbanded := started_future(), give_up)
        try:
            self._leave()
            while self._splits:
                self._splits.pop().close()
        finally:
            disbanded.set_result(None)

    def _split(self, member: Communicator, color: Any, key: Any, timeout: float | None) -> Any:
        if color is not None and not isinstance(color, str):
            color = integer(int(color) if isinstance(color, np.bool_) else color, "color")
        choices = objects.all_gather_object(member, [color, integer(key, "key")], "split")
        if color is None:
            return None
        ranks = [rank for rank, (theirs, _) in enumerate(choices) if theirs == color]
        ranks.sort(key=lambda rank: choices[rank][1])
        mesh = member.mesh
        label = f"color {quoted(color, 20)} of split {mesh.calls} of {mesh.logbook.label}"
        return self._subgroup(f"{mesh.calls} {ranks[0]}", label, ranks, member.timeout, timeout)

    def _subgroup(
        self, name: str, label: str, ranks: list[int], timeout: float, patience: float | None = None
    ) -> "Group":
        """Form a group with the others of `ranks`, who must give the same new `name`."""
        mesh = self._member.mesh
        name = hashlib.sha256(f"{mesh.group} {name}".encode()).hexdigest()[:32]
        charter, rank = Charter(name, label, [mesh.peers[r] for r in ranks]), ranks.index(self.rank)
        child = assembly.enrol(mesh.plane, charter, rank, timeout, self._member.ordered)
        try:
            topology = assembly.assemble(child, timeout if patience is None else patience)
        except BaseException:
            child.close()
            raise
        return Group(Formed(child, topology, self._epoch), self._lineage, self._root or self)

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._member.timeout if timeout is None else timeout)

    def _await(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except KeyboardInterrupt:
            self._member.mesh.abort("was interrupted by KeyboardInterrupt")
            raise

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
            raise FailedPreconditionError(BLOCKING_IN_CALLBACK)
        call = functools.partial(self._member.perform, operation, *arguments, timeout=timeout)
        behind_others, future = bool(self._queue.pending), self._queue.submit(call)
        if behind_others and timeout is not None:
            # A timeout that is not a number fails the call when its turn comes.
            with contextlib.suppress(InvalidArgumentError):
                deadline = Deadline(timeout)
                enforce(deadline, future, lambda: self._member.expire(deadline))
        return future if async_op else self._await(future)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close_after(error)

    def _close_at_exit(self) -> None:
        self._close_after(getattr(sys, "last_value", None))

    def _close_after(self, error: BaseException | None) -> None:
        """A program that is dying of an exception should not wait for its calls."""
        pending = self._queue.pending or self._mailbox.sending
        if error is not None and pending and not forking.is_child:
            self._member.mesh.abort(f"raised {type(error).__name__} with calls pending")
        self.close()

    def __repr__(self) -> str:
        return f"<Group rank {self.rank} of {self.size} over {self.transport}>"
