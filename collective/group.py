"""Group: collectives on NumPy and CUDA arrays, for a program that runs on every rank."""

import collections
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from ringleader.cluster.config.environment import MAX_RANKS
from ringleader.cluster.rpc import forking, loop
from ringleader.collective.calls.futures import CompoundFuture
from ringleader.collective.calls.mailbox import ANY, Status, Wildcard
from ringleader.collective.lifecycle import regroup, subgroups
from ringleader.collective.lifecycle.lifetime import Lifetime
from ringleader.collective.operations import flattening, kinds, objects
from ringleader.collective.operations.arguments import rank_in
from ringleader.core.arguments import integer
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.errors import AbortedError, FailedPreconditionError, InvalidArgumentError
from ringleader.core.process import exit_status
from ringleader.core.process.threads import in_background
from ringleader.core.text import quoted

Counts: TypeAlias = Sequence[int] | np.ndarray[Any, Any] | None


class Group:
    """The ranks of a job, as one of them sees it. `ringleader.init` makes one.

    Calls match across ranks in the order made. Each takes `timeout`, in seconds, and
    `async_op=True`, which returns a `concurrent.futures.Future` and borrows the call's arrays
    until it is done.

    With `flat=True`, a call takes its arrays as vectors of their elements, whatever their shapes.
    An `x` or an `out` with a share for each rank may then be a list of those shares.

    An `x` or an `out` may be a CUDA array. The call follows the work on the caller's current
    stream, and without `out` gives a CuPy array on the GPU of `x`, complete when the call is done.
    """

    def __init__(self, lifetime: Lifetime) -> None:
        self._lifetime = lifetime
        self._communicator = lifetime.communicator
        self._topology, self._mailbox = self._communicator.topology, self._communicator.mailbox
        # Each goes straight to the engine, which comes back to Python only for unusual arguments.
        self._collective, self._message = self._communicator.lane.call, self._mailbox.lane.call
        self._subgroups: collections.Counter[str] = collections.Counter()

    def __del__(self) -> None:
        if lifetime := getattr(self, "_lifetime", None):
            lifetime.drop()

    @property
    def rank(self) -> int:
        """This process's place in the group. Ranks follow task order, whoever leads."""
        return self._communicator.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._communicator.size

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
        return [peer.identity.task for peer in self._communicator.mesh.peers]

    @property
    def leader(self) -> str:
        """The cluster's present leader, waiting for an election if need be."""
        if self._lifetime.is_closed:
            raise FailedPreconditionError("the group is closed")
        control_plane = self._communicator.mesh.plane.control_plane
        return loop.run(control_plane.find_leader(Deadline(self._communicator.timeout)))

    @property
    def epoch(self) -> int:
        """The generation of the group's membership: 0 at first, and higher after each regroup."""
        return self._lifetime.epoch

    @property
    def transport(self) -> str:
        """How the ranks are joined: "shm", "tcp", "grpc" or "mixed"."""
        return self._topology.transport

    @property
    def timeout(self) -> float:
        """The default for each call, in seconds. It may be set, to None for no limit."""
        return self._communicator.timeout

    @timeout.setter
    def timeout(self, value: float | None) -> None:
        self._communicator.timeout = seconds(value)

    def all_reduce(
        self,
        x: Any,
        op: str = "sum",
        *,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Combine every rank's `x` by "sum", "mean", "prod", "min", "max", "and", "or" or "xor".

        Returns a new array and leaves `x` alone, unless given `out`; `out=x` works in place.
        A dict of arrays is one fused call, and gives a dict.
        """
        return self._collective(kinds.ALL_REDUCE, x, out, op, 0, None, timeout, async_op)

    def reduce(
        self,
        x: Any,
        op: str = "sum",
        root: int = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `all_reduce`, but only the root gets the result. The others get None."""
        return self._collective(kinds.REDUCE, x, out, op, root, None, timeout, async_op)

    def reduce_scatter(
        self,
        x: Any,
        op: str = "sum",
        *,
        counts: Counts = None,
        out: Any = None,
        flat: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Reduce, and give each rank some of the result's rows.

        Rows are split as `numpy.array_split` does, or by `counts`, which every rank must give.
        """
        call = self._flat if flat else self._collective
        return call(kinds.REDUCE_SCATTER, x, out, op, 0, counts, timeout, async_op)

    def scan(
        self,
        x: Any,
        op: str = "sum",
        *,
        exclusive: bool = False,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Reduce the `x` of ranks 0 to this one.

        With `exclusive` this rank is left out, and rank 0 gets the identity of `op`.
        """
        kind = kinds.EXCLUSIVE_SCAN if exclusive else kinds.SCAN
        return self._collective(kind, x, out, op, 0, None, timeout, async_op)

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
        return self._collective(kinds.BROADCAST, x, out, None, root, None, timeout, async_op)

    def all_gather(
        self,
        x: Any,
        *,
        stack: bool = False,
        out: Any = None,
        flat: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Concatenate every rank's `x` along axis 0, where lengths may differ, or `stack` them.

        A scalar has length 1.
        """
        kind = kinds.STACKED_ALL_GATHER if stack else kinds.ALL_GATHER
        call = self._flat if flat else self._collective
        return call(kind, x, out, None, 0, None, timeout, async_op)

    def gather(
        self,
        x: Any,
        root: int = 0,
        *,
        stack: bool = False,
        out: Any = None,
        flat: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `all_gather`, but only the root gets the result. The others get None."""
        kind = kinds.STACKED_GATHER if stack else kinds.GATHER
        call = self._flat if flat else self._collective
        return call(kind, x, out, None, root, None, timeout, async_op)

    def scatter(
        self,
        x: Any,
        root: int = 0,
        *,
        counts: Counts = None,
        out: Any = None,
        flat: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Give each rank some rows of the root's `x`. Off the root, `x` may be None.

        Rows are split as `numpy.array_split` does, or by the root's `counts`.
        """
        call = self._flat if flat else self._collective
        return call(kinds.SCATTER, x, out, None, root, counts, timeout, async_op)

    def all_to_all(
        self,
        x: Any,
        *,
        counts: Counts = None,
        out: Any = None,
        flat: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Send some rows of `x` to each rank, and return what they sent here, concatenated.

        Rows are split as `numpy.array_split` does, or by `counts`, which may differ between ranks.
        """
        call = self._flat if flat else self._collective
        return call(kinds.ALL_TO_ALL, x, out, None, 0, counts, timeout, async_op)

    def _flat(self, kind: kinds.Kind, x: Any, out: Any, *rest: Any) -> Any:
        op, root, counts, timeout, async_op = rest
        arguments = self._communicator.planner, kind, x, out, op, root, counts
        return self._communicator.submit(flattening.prepare, arguments, timeout, async_op)

    def broadcast_object(
        self, v: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a copy of the root's `v`, which is made of JSON values, bytes and arrays."""
        communicator = self._communicator
        return communicator.submit(
            objects.broadcast, (communicator.planner, v, root), timeout, async_op
        )

    def all_gather_object(
        self, v: Any, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a list of every rank's `v`, which is made of JSON values, bytes and arrays."""
        arguments = self._communicator.planner, objects.ALL_GATHER, v
        return self._communicator.submit(objects.gather, arguments, timeout, async_op)

    def gather_object(
        self, v: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Like `all_gather_object`, but only the root gets the list. The others get None."""
        arguments = self._communicator.planner, objects.GATHER, v, root
        return self._communicator.submit(objects.gather, arguments, timeout, async_op)

    def scatter_object(
        self, values: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a copy of this rank's item of the root's `values`, which elsewhere may be None."""
        communicator = self._communicator
        return communicator.submit(
            objects.scatter, (communicator.planner, values, root), timeout, async_op
        )

    def barrier(self, *, timeout: float | None = None, async_op: bool = False) -> Any:
        """Wait until every rank has made this call."""
        return self._collective(kinds.BARRIER, None, None, None, 0, None, timeout, async_op)

    def send(
        self,
        x: Any,
        dst: int | None,
        tag: int = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Send an array to one rank, or with None to nobody. A large one waits to be received."""
        return self._message(ANY, x, dst, None, None, tag, timeout, async_op)

    def recv(
        self,
        src: int | Wildcard | None,
        tag: int | Wildcard = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Return the next array that rank `src` sent here with this tag. Either may be `ANY`.

        From a `src` of None it returns None. If `out` does not fit, the message stays for another
        call. The future of an asynchronous one can be cancelled until it has met a message.
        """
        return self._message(ANY, None, None, out, src, tag, timeout, async_op)

    def recv_into(
        self,
        out: Any,
        src: int | Wildcard,
        tag: int | Wildcard = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Fill the start of `out` with a message of its dtype, in any shape that it has room for.

        Returns the message's source and its tag.
        """
        return self._mailbox.receive_into(out, src, tag, timeout, async_op)

    def sendrecv(
        self,
        x: Any,
        dst: int | None,
        src: int | Wildcard | None,
        tag: int = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Send and receive at once, so that a ring of ranks cannot deadlock."""
        return self._message(ANY, x, dst, out, src, tag, timeout, async_op)

    def probe(
        self,
        src: int | Wildcard | None = ANY,
        tag: int | Wildcard = ANY,
        *,
        timeout: float | None = None,
    ) -> Status | None:
        """Return the `.src`, `.tag`, `.dtype` and `.shape` of the message that `recv` would take.

        The message stays where it is. Once the time is up it returns None, which breaks nothing.
        """
        return self._mailbox.probe(src, tag, timeout)

    def send_object(
        self,
        v: Any,
        dst: int | None,
        tag: int = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `send`, for a `v` that is made of JSON values, bytes and arrays."""
        return self._mailbox.send_object(v, dst, tag, timeout, async_op)

    def recv_object(
        self,
        src: int | Wildcard | None,
        tag: int | Wildcard = 0,
        *,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `recv`, for what `send_object` sent."""
        return self._mailbox.receive_object(src, tag, timeout, async_op)

    def split(
        self, color: Any, key: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a new group of the ranks that gave the same `color`, or None if that is None.

        They are ranked by `key`, and then by their rank here. A color is an integer or a string.
        A split that the program drops is closed once its asynchronous calls are done.
        """
        lifetime = self._lifetime
        choices = self._communicator.submit(
            subgroups.gather_choices, (lifetime, color, key), timeout, async_op
        )
        if not async_op:
            return self._split(choices, timeout)

        def form() -> "Group | None":
            gathered, error = choices.hand_over()
            if error is not None:
                raise error
            return self._split(gathered, timeout)

        forming = CompoundFuture(self._communicator.failures).following(in_background(form))
        lifetime.forming.add(forming)
        forming.add_done_callback(lifetime.forming.discard)
        return forming

    def _split(self, choices: list[Any], timeout: float | None) -> "Group | None":
        formed = subgroups.split(self._lifetime, choices, timeout)
        return Group(formed) if formed else None

    def subgroup(
        self, ranks: Sequence[int], *, name: str = "", timeout: float | None = None
    ) -> "Group":
        """Return a new group of `ranks`, in that order. Unlike `split`, only they call it.

        They must give the same `name`, which errors and `ringleader status` show.
        """
        forking.refuse_child()
        if self._lifetime.is_closed:
            raise FailedPreconditionError("the group is closed")
        ranks = [rank_in(self.size, rank, "rank") for rank in ranks]
        if self.rank not in ranks or len(set(ranks)) < len(ranks):
            raise InvalidArgumentError(
                f"ranks must hold the caller, {self.rank}, and no rank twice, not {quoted(ranks)}"
            )
        # The same ranks may use a name again, and must not then meet in the old group.
        self._subgroups[key := f"{ranks} {name}"] += 1
        label = f"subgroup {quoted(name or ranks, 40)}"
        unique = f"{self._subgroups[key]} {key}"
        return Group(subgroups.form(self._lifetime, ranks, unique, label, timeout))

    def abort(self, reason: str) -> None:
        """Break the group: on every rank, pending and later calls raise AbortedError."""
        self._communicator.abort(f"aborted the group: {reason}")
        if self._lifetime.regrouping.locked():
            self._lifetime.participant.interrupt(str(reason))

    def should_regroup(self, *, timeout: float | None = None, async_op: bool = False) -> Any:
        """Return, alike on every rank, whether a task is waiting for `regroup` to let it in."""
        return self._communicator.submit(
            regroup.any_join_requests, (self._lifetime,), timeout, async_op
        )

    def regroup(
        self,
        min_size: int = 1,
        *,
        evict: bool = False,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Close this group and its splits, and return a new one of the tasks that are alive.

        Every live member must call it, whether or not the group is broken. Restarted and evicted
        tasks are let in. If there are not `min_size` tasks and a leader within `timeout`, it
        raises DeadlineExceededError, and may be called again.

        With `evict`, a live member that does not call it is left out, once a majority of the others
        have waited for it past a call's timeout. The default `timeout` is then 10 seconds longer.
        """
        forking.refuse_child()
        if timeout is None:
            timeout = self._communicator.timeout + (regroup.EVICTION_SECONDS if evict else 0)
        deadline = Deadline(timeout)
        if not 1 <= (min_size := integer(min_size, "min_size")) <= MAX_RANKS:
            raise InvalidArgumentError(f"min_size must be from 1 to {MAX_RANKS}, not {min_size}")
        if self._lifetime.root:
            raise FailedPreconditionError("a split cannot regroup: regroup the group from init")

        def call() -> Group:
            return Group(regroup.regroup(self._lifetime, min_size, deadline, bool(evict)))

        if not async_op:
            return call()
        return CompoundFuture(self._communicator.failures, AbortedError).following(
            in_background(call)
        )

    def close(self) -> None:
        """Finish the asynchronous calls, and leave. The worker stops with its last group.

        A `recv` that is still pending is cancelled. If a call has failed and nobody has read its
        future, its error is raised once the group is closed.
        """
        if unread := self._lifetime.close_after(None):
            raise unread

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if exit_status.is_success(error):
            self.close()
        elif error is not None and (unread := self._lifetime.close_after(error)):
            error.add_note(f"Also, {unread}")

    def __repr__(self) -> str:
        return f"<Group rank {self.rank} of {self.size} over {self.transport}>"
