"""Group: collectives on NumPy arrays, for a program that runs on every rank."""

import atexit
import concurrent.futures
import contextlib
import functools
import gc
import hashlib
import math
import secrets
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from ringleader.cluster import forking, loop
from ringleader.cluster.environment import MAX_RANKS
from ringleader.collective import descriptors, failures
from ringleader.collective.bootstrap import bootstrap, enrol
from ringleader.collective.call_queue import enforce, in_background, started_future
from ringleader.collective.elastic.membership import Formed, Membership
from ringleader.collective.engine.lanes import Request
from ringleader.collective.futures import CompoundFuture
from ringleader.collective.mailbox import ANY, Status, Wildcard
from ringleader.collective.mesh import GroupSpec
from ringleader.collective.operations import arrays, kinds, objects
from ringleader.collective.operations.arrays import Prepared
from ringleader.core import exit_status
from ringleader.core.arguments import integer
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    PeerLostError,
    ResourceExhaustedError,
    RingleaderError,
)
from ringleader.core.text import quoted
from ringleader.storage.checkpoints import writers

Counts: TypeAlias = Sequence[int] | np.ndarray[Any, Any] | None

_SHOULD_REGROUP = kinds.ALL_REDUCE.serving("should_regroup")
_SPLIT = kinds.ALL_GATHER.serving("split")


class Group:
    """The ranks of a job, as one of them sees it. `ringleader.init` makes one.

    Calls match across ranks in the order made. Each takes `timeout`, in seconds, and
    `async_op=True`, which returns a `concurrent.futures.Future` and borrows the call's arrays
    until it is done.
    """

    def __init__(self, formed: Formed, membership: Membership, root: "Group | None" = None) -> None:
        self._member, self._epoch = formed
        self._topology = self._member.topology
        self._membership = membership
        # For a split, the group from `init` or `regroup` that it descends from.
        self._root = root
        self._splits: weakref.WeakSet[Group] = weakref.WeakSet()
        self._dropped: set[Group] = set()
        self._forming: set[concurrent.futures.Future[Any]] = set()
        self._mailbox = self._member.mailbox
        # Each goes straight to the engine, which comes back to Python only for unusual arguments.
        self._collective, self._message = self._member.lane.call, self._mailbox.lane.call
        self._closed = self._regrouped = False
        self._regrouping, self._closing = threading.Lock(), threading.RLock()
        # This group's, after those of the groups that it has replaced.
        self._failures = [self._member.failures]
        membership.add(self._member)
        if root:
            self._member.failures.told = root._member.failures.told
        self._enlist()

    def _enlist(self) -> None:
        """Have the group closed at exit. Nothing here keeps a split alive."""
        if self._root:
            self._root._splits.add(self)
            self._at_exit: Any = functools.partial(_close_if_alive, weakref.ref(self))
        else:
            self._at_exit = self._close_at_exit
        atexit.register(self._at_exit)

    def __del__(self) -> None:
        # A finalizer may run under any lock, so it only passes the split on.
        if (root := getattr(self, "_root", None)) and not (self._closed or forking.is_child):
            root._dropped.add(self)
            loop.call_soon(in_background, self._close_dropped)

    def _close_dropped(self) -> None:
        """Close a split that the program has dropped, once its futures are done."""
        assert self._root is not None
        with self._closing:
            if not self._closed:
                # The collector may have cleared the weak references.
                atexit.unregister(self._at_exit)
                self._enlist()
        for request in self._pending():
            request.wait(math.inf)
        self._close()
        self._root._failures += [each for each in self._failures if each.unread()]
        self._root._dropped.discard(self)

    def _pending(self) -> list[Request]:
        return [*self._member.lane.pending(-1), *self._mailbox.lane.pending(-1)]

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
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Reduce, and give each rank some of the result's rows.

        Rows are split as `numpy.array_split` does, or by `counts`, which every rank must give.
        """
        return self._collective(kinds.REDUCE_SCATTER, x, out, op, 0, counts, timeout, async_op)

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
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Concatenate every rank's `x` along axis 0, where lengths may differ, or `stack` them.

        A scalar has length 1.
        """
        kind = kinds.STACKED_ALL_GATHER if stack else kinds.ALL_GATHER
        return self._collective(kind, x, out, None, 0, None, timeout, async_op)

    def gather(
        self,
        x: Any,
        root: int = 0,
        *,
        stack: bool = False,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Like `all_gather`, but only the root gets the result. The others get None."""
        kind = kinds.STACKED_GATHER if stack else kinds.GATHER
        return self._collective(kind, x, out, None, root, None, timeout, async_op)

    def scatter(
        self,
        x: Any,
        root: int = 0,
        *,
        counts: Counts = None,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Give each rank some rows of the root's `x`. Off the root, `x` may be None.

        Rows are split as `numpy.array_split` does, or by the root's `counts`.
        """
        return self._collective(kinds.SCATTER, x, out, None, root, counts, timeout, async_op)

    def all_to_all(
        self,
        x: Any,
        *,
        counts: Counts = None,
        out: Any = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Send some rows of `x` to each rank, and return what they sent here, concatenated.

        Rows are split as `numpy.array_split` does, or by `counts`, which may differ between ranks.
        """
        return self._collective(kinds.ALL_TO_ALL, x, out, None, 0, counts, timeout, async_op)

    def broadcast_object(
        self, v: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a copy of the root's `v`, which is made of JSON values, bytes and arrays."""
        member = self._member
        return member.submit(objects.broadcast, (member.planner, v, root), timeout, async_op)

    def all_gather_object(
        self, v: Any, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a list of every rank's `v`, which is made of JSON values, bytes and arrays."""
        arguments = self._member.planner, objects.ALL_GATHER, v
        return self._member.submit(objects.gather, arguments, timeout, async_op)

    def gather_object(
        self, v: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Like `all_gather_object`, but only the root gets the list. The others get None."""
        arguments = self._member.planner, objects.GATHER, v, root
        return self._member.submit(objects.gather, arguments, timeout, async_op)

    def scatter_object(
        self, values: Any, root: int = 0, *, timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Return a copy of this rank's item of the root's `values`, which elsewhere may be None."""
        member = self._member
        return member.submit(objects.scatter, (member.planner, values, root), timeout, async_op)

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
        choices = self._member.submit(self._offer_split, (color, key), timeout, async_op)
        if not async_op:
            return self._split(choices, timeout)

        def form() -> "Group | None":
            offers, error = choices.hand_over()
            if error is not None:
                raise error
            return self._split(offers, timeout)

        forming = CompoundFuture(self._member.failures).following(in_background(form))
        self._forming.add(forming)
        forming.add_done_callback(self._forming.discard)
        return forming

    def abort(self, reason: str) -> None:
        """Break the group: on every rank, pending and later calls raise AbortedError."""
        self._member.abort(f"aborted the group: {reason}")
        if self._regrouping.locked():
            self._membership.interrupt(str(reason))

    def should_regroup(self, *, timeout: float | None = None, async_op: bool = False) -> Any:
        """Return, alike on every rank, whether a task is waiting for `regroup` to let it in."""
        return self._member.submit(self._ask_for_joiners, (), timeout, async_op)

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
        if not async_op:
            return call()
        return CompoundFuture(self._member.failures, AbortedError).following(in_background(call))

    def _regroup(self, min_size: int, deadline: Deadline) -> "Group":
        if not self._regrouping.acquire(blocking=False):
            raise FailedPreconditionError("the group is already regrouping")
        try:
            if self._closed:
                hint = ": use the one that regroup returned" if self._regrouped else ""
                raise FailedPreconditionError(f"the group is closed{hint}")
            failure = self._member.mesh.failure
            self._disband(deadline)
            if self._member.lane.last_success or self._mailbox.lane.submissions:
                self._membership.is_joiner = False
            lost = failure.tasks if isinstance(failure, PeerLostError) else ()
            successor = Group(self._membership.form(min_size, lost, deadline), self._membership)
            self._regrouped = True
            writers.note_regroup()
        finally:
            self._regrouping.release()
        self._close()
        for each in self._failures:
            each.retire()
        successor._failures[:0] = [each for each in self._failures if each.unread()]
        return successor

    def close(self) -> None:
        """Finish the asynchronous calls, and leave. The worker stops with its last group.

        A `recv` that is still pending is cancelled. If a call has failed and nobody has read its
        future, its error is raised once the group is closed.
        """
        if unread := self._close_after(None):
            raise unread

    def _close(self) -> None:
        if forking.is_child:
            return
        with self._closing, contextlib.ExitStack() as closing:
            if self._closed:
                return
            self._closed = True
            atexit.unregister(self._at_exit)
            closing.callback(self._membership.remove, self._member)
            if self._root:
                self._root._splits.discard(self)
            elif not self._regrouped:
                closing.callback(self._membership.give_up_seat)
            self._leave()

    def _leave(self) -> None:
        try:
            concurrent.futures.wait(self._forming.copy())
        finally:
            self._member.close()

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
                (split := self._splits.pop())._close()
                self._failures += split._failures
        finally:
            disbanded.set_result(None)

    def _ask_for_joiners(self) -> Prepared:
        own, planner = self._membership.has_join_requests, self._member.planner
        parts, _ = arrays.prepare(planner, _SHOULD_REGROUP, own, None, "or", 0, None)
        return Prepared(parts, bool)

    def _offer_split(self, color: Any, key: Any) -> Prepared:
        if color is not None and not isinstance(color, str):
            color = integer(int(color) if isinstance(color, np.bool_) else color, "color")
        # A new group takes the name and the number that its first rank offers.
        own = [color, integer(key, "key"), secrets.token_hex(8), self._member.mesh.calls + 1]
        own.append("" if color is None else self._shortage())
        return objects.gather(self._member.planner, _SPLIT, own)

    def _shortage(self) -> str:
        """Say why there are no descriptors for another split, once the dropped ones are closed."""
        if not descriptors.shortage(neighbours := len(self._member.neighbours)):
            return ""
        gc.collect()
        for split in [*(self._root or self)._dropped]:
            if not split._pending():
                split._close()
        return descriptors.shortage(neighbours)

    def _split(self, choices: list[Any], timeout: float | None) -> "Group | None":
        if (color := choices[self.rank][0]) is None:
            return None
        ranks = [rank for rank, (theirs, *_) in enumerate(choices) if theirs == color]
        ranks.sort(key=lambda rank: choices[rank][1])
        for rank in ranks:
            if shortage := choices[rank][-1]:
                raise ResourceExhaustedError(
                    f"{self._member.mesh.describe(rank)} {shortage}, too many for another group: "
                    "close the splits that are no longer needed, or raise that limit"
                )
        _, _, name, number, _ = choices[ranks[0]]
        label = f"color {quoted(color, 20)} of split {number} of {self._member.mesh.recorder.label}"
        return self._subgroup(name, label, ranks, self._member.timeout, timeout)

    def _subgroup(
        self, name: str, label: str, ranks: list[int], timeout: float, patience: float | None = None
    ) -> "Group":
        """Form a group with the others of `ranks`, who must give the same new `name`."""
        mesh = self._member.mesh
        name = hashlib.sha256(f"{mesh.group} {name}".encode()).hexdigest()[:32]
        spec, rank = GroupSpec(name, label, [mesh.peers[r] for r in ranks]), ranks.index(self.rank)
        child = enrol(mesh.plane, spec, rank, timeout, self._member.ordered)
        try:
            bootstrap(child, timeout if patience is None else patience)
        except BaseException:
            child.close()
            raise
        return Group(Formed(child, self._epoch), self._membership, self._root or self)

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._member.timeout if timeout is None else timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if exit_status.is_success(error):
            self.close()
        elif error is not None and (unread := self._close_after(error)):
            error.add_note(f"Also, {unread}")

    def _close_at_exit(self) -> None:
        if unread := self._close_after(exit_status.fatal_exception()):
            exit_status.fail(unread)

    def _close_after(self, error: BaseException | None) -> RingleaderError | None:
        """Close, and return what failed unread. After an exception, calls are not waited for."""
        if self._closed or forking.is_child:
            return None
        if error is not None and (self._member.lane.pending(1) or self._mailbox.sending):
            self._member.abort(f"raised {type(error).__name__} with calls pending")
        self._close()
        unread = [error for each in self._failures for error in each.unread()]
        return failures.summary(unread) if unread else None

    def __repr__(self) -> str:
        return f"<Group rank {self.rank} of {self.size} over {self.transport}>"


def _close_if_alive(held: weakref.ref[Group]) -> None:
    if group := held():
        group._close_at_exit()
