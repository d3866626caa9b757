"""One rank's end of a group, and its collectives.

A call ends in one of three ways. It succeeds. Or every rank learns in the header exchange that it
cannot run, raises, and is ready for the next. Or the ranks are left out of step, and the group
breaks.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ringleader.cluster.rpc import loop
from ringleader.collective.algorithms.choice import Algorithms, Topology
from ringleader.collective.calls.endpoint import Endpoint
from ringleader.collective.calls.failures import Failures
from ringleader.collective.calls.mailbox import Mailbox
from ringleader.collective.engine import dtype_names
from ringleader.collective.engine.factory import collective_lane
from ringleader.collective.engine.header import split_frames
from ringleader.collective.engine.lanes import CollectiveLane, Record, Request
from ringleader.collective.engine.pattern import encode_pattern
from ringleader.collective.engine.plan import NO_DATA, REDUCES, REJECTS, Part, Plan
from ringleader.collective.mesh.mesh import Mesh, Traffic
from ringleader.collective.operations import arrays, kinds, signatures
from ringleader.collective.operations.arrays import Prepared
from ringleader.collective.operations.fusion import Fuser
from ringleader.collective.operations.kinds import Kind
from ringleader.collective.operations.planner import Planner
from ringleader.core.deadline import seconds
from ringleader.core.dtypes import DType
from ringleader.core.errors import FailedPreconditionError, RingleaderError, translate


class Communicator(Endpoint):
    """Make it on the event loop. Calls run in the order submitted."""

    lane: CollectiveLane

    def __init__(self, mesh: Mesh, timeout: float, ordered: bool) -> None:
        super().__init__(mesh, Traffic.COLLECTIVES, Failures(mesh))
        self.rank, self.size = mesh.rank, len(mesh.peers)
        self.ordered = ordered
        self.lane = collective_lane(self, self.rank, self.size, timeout)
        self.mailbox = Mailbox(mesh, timeout, self.failures)
        mesh.start(self.lane, self.mailbox.lane)
        # Until the group has formed, assume that each rank has a host of its own.
        self.arrange(Topology([str(rank) for rank in range(self.size)]))

    @property
    def timeout(self) -> float:
        """The default for each call, in seconds."""
        return self.lane.timeout

    @timeout.setter
    def timeout(self, value: float) -> None:
        self.lane.timeout = self.mailbox.lane.timeout = value

    def arrange(self, topology: Topology) -> None:
        """Choose algorithms for where the ranks are. All must do so before the same call."""
        algorithms = Algorithms(self.rank, topology, self.ordered)
        self.topology = topology
        self.planner = Planner(self.rank, self.size, algorithms)
        self.fuser = Fuser(self.planner)
        pattern = list(algorithms.header_exchange())
        self.neighbours = sorted({hop.peer for hop in pattern})
        self.lane.set_pattern(encode_pattern(pattern))
        hosts, host = topology.hosts, topology.hosts[self.rank]
        for lane in (self.lane, self.mailbox.lane):
            lane.crowded = host in topology.crowded
            lane.place = (hosts[: self.rank].count(host) + 0.5) / hosts.count(host)

    def perform(
        self, kind: Kind, x: Any = None, *, op: Any = None, root: Any = 0, timeout: float | None
    ) -> Any:
        """Make a blocking call."""
        return self.lane.call(kind, x, None, op, root, None, timeout, False)

    def cached_plan(
        self, kind: Kind, dtype: DType | None, op: str | None, root: int
    ) -> Plan | None:
        """Give the lane a call's plan, or None if it needs `prepare_and_call`."""
        if kind.flags & REDUCES if dtype is None else not dtype_names.is_plain(dtype):
            return None
        try:
            return self.planner.plan(kind, dtype, op, root)
        except RingleaderError:
            return None

    def prepare_and_call(
        self,
        kind: Kind,
        x: Any,
        out: Any,
        op: Any,
        root: Any,
        counts: Any,
        timeout: Any,
        async_op: Any,
    ) -> Any:
        """Make a call that the lane cannot, since its arguments need checking or converting."""
        if kind is kinds.ALL_REDUCE and (type(x) is dict or isinstance(x, Mapping)):
            return self.submit(self.fuser.prepare, (x, op, out), timeout, async_op)
        arguments = self.planner, kind, x, out, op, root, counts
        return self.submit(arrays.prepare, arguments, timeout, async_op)

    def submit(
        self,
        prepare: Callable[..., Prepared],
        arguments: tuple[Any, ...],
        timeout: Any,
        async_op: Any,
    ) -> Any:
        """Make the call that `prepare` returns, and return its result or its future."""
        self.check_entry(blocking=not async_op)
        lane, me = self.lane, threading.get_ident()
        # The caller is this very thread if a signal handler is making the call.
        if (earlier := lane.caller) not in (0, me):
            self._break_for_overlap()
            earlier = 0
        if async_op:
            return self._submit(prepare, arguments, timeout, True)
        try:
            lane.caller = me
            result = self._submit(prepare, arguments, timeout, False)
            if lane.caller != me:
                self.raise_overlap()
            return result
        finally:
            lane.caller = earlier

    def raise_overlap(self) -> NoReturn:
        """Fail a call that overlapped another, and so may have been paired with the wrong one."""
        raise self.failures.tell(self._break_for_overlap())

    def abort(self, reason: str) -> None:
        """Break the group. The program is the cause, so it need not be told of failed calls."""
        self.failures.tell(self.mesh.abort(reason))

    def close(self) -> None:
        """Finish the asynchronous calls, cut short any other, and leave the group."""
        if self.lane.closed:
            return
        self.lane.closed = True
        try:
            pending = self.lane.pending(-1)
            if not all(request.background for request in pending):
                self.abort("closed the group in the middle of a call")
            for request in pending:
                request.wait(math.inf)
            self.mailbox.drain()
        except BaseException as interruption:
            self.abort(f"was interrupted by {type(interruption).__name__} as it left")
            raise
        finally:
            self.stop()
            self.mailbox.stop()
            self.mesh.recorder.close()
            loop.run(self.mesh.close())

    def _submit(
        self,
        prepare: Callable[..., Prepared],
        arguments: tuple[Any, ...],
        timeout: Any,
        background: bool,
    ) -> Any:
        limit = None
        try:
            limit = None if timeout is None else seconds(timeout)
            parts, finish = prepare(*arguments)
            if staging := parts[0].staging:
                staging.start(parts)
        except Exception as error:
            return self._reject(error, limit, background)
        if background:
            return self.future_of(self.lane.start(parts, limit, True, False), finish)
        try:
            result = self.wait(self.lane.start(parts, limit, False, False))
        except BaseException as error:
            self.abort_started_call(error)
            raise
        return finish(result) if finish else result

    def _break_for_overlap(self) -> RingleaderError:
        """Refusing only the later call is not enough: on another rank, it may be the earlier."""
        error = self.mesh.fail(
            FailedPreconditionError(
                f"{self.mesh.describe(self.rank)} made collectives from two threads at once, so "
                "ranks could pair the wrong calls. Give each thread a group of its own, from "
                "split(), before the threads start"
            )
        )
        self.lane.caller = 0
        return error

    def _reject(self, error: Exception, timeout: float | None, background: bool) -> Any:
        """Take a call's number without making it, so that the others do not wait in vain."""
        cause = translate(error)
        plan = Plan(signatures.sign_rejection(cause), REJECTS | NO_DATA, None)
        request = self.lane.start([Part(plan)], timeout, background, False)
        if background:
            return self.future_of(request)
        with contextlib.suppress(RingleaderError):
            self.wait(request)
        raise cause.with_traceback(error.__traceback__) from None

    def _explain_refusal(self, request: Request, record: Record) -> RingleaderError:
        frames = split_frames(request.notes(), self.size)
        return signatures.rejection_in(record.signature) or signatures.disagreement(
            record.number_or_tag or 0, frames, self.mesh.describe
        )
