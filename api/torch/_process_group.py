"""The process group: torch's method names, its options, and the order of its calls."""

import atexit
import collections
import datetime
import functools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ringleader.cluster import forking
from ringleader.collective.call_queue import enforce, started_future
from ringleader.collective.group import Group
from ringleader.collective.mailbox import ANY
from ringleader.collective.operations.arrays import Prepared
from ringleader.core.deadline import Deadline
from ringleader.core.errors import RingleaderError
from ringleader.torch import _collectives as collectives
from ringleader.torch._meeting import meet
from ringleader.torch._work import Work, for_torch

T = TypeVar("T")

_SUM = dist.ReduceOp.SUM


def _raising_for_torch(function: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> T:
        try:
            return function(*args, **kwargs)
        except RingleaderError as error:
            raise for_torch(error) from error

    return wrapper


def _only(tensors: Any) -> Any:
    if isinstance(tensors, list) and len(tensors) != 1:
        raise dist.DistBackendError(f"a rank gives one tensor to this call, not {len(tensors)}")
    return tensors[0] if isinstance(tensors, list) else tensors


def _reduction(opts: Any) -> Any:
    return dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)


def _work_for(options: Any, calls: Iterable[Callable[..., Any]], outputs: list[Any]) -> Work:
    """Make some calls. If they are not asynchronous, they have ended when it returns."""
    if getattr(options, "asyncOp", True):
        return Work([call(async_op=True) for call in calls], outputs)
    for call in calls:
        call(async_op=False)
    return Work([], outputs)


@_raising_for_torch
def create(options: Any, backend_options: Any = None) -> "ProcessGroup":
    """Make the default group, or a subgroup. Only a subgroup's own members call this."""
    timeout, ranks = options.timeout.total_seconds(), list(options.global_ranks_in_group)
    world = dist.group.WORLD if ranks else None
    if isinstance(world, ProcessGroup):
        return ProcessGroup(world.subgroup(options.group_id, ranks, timeout))
    return ProcessGroup(meet(options.store, options.group_rank, options.group_size, timeout))


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """Each call goes to the engine at once, which runs collectives in the order made."""

    def __init__(self, group: Group) -> None:
        super().__init__(group.rank, group.size)
        self._group, self._member = group, group._member
        self._sparse_sums: dict[int, Work] = {}
        self._name = self._description = ""
        self._subgroups: collections.Counter[str] = collections.Counter()
        atexit.register(self._shut_down_at_exit)

    def subgroup(self, name: str, ranks: list[int], timeout: float) -> Group:
        """Form a group of some ranks. torch uses a name again after `destroy_process_group`."""
        self._subgroups[name] += 1
        return self._group._subgroup(
            f"{name} {self._subgroups[name]}", f"torch group {name}", ranks, timeout
        )

    def _start(
        self, options: Any, outputs: Any, prepare: Callable[..., Prepared], *arguments: Any
    ) -> Work:
        return self._start_each(options, outputs, prepare, arguments)

    def _start_each(
        self, options: Any, outputs: Any, prepare: Callable[..., Prepared], *calls: Any
    ) -> Work:
        member = self._member
        submit = (
            functools.partial(member.submit, prepare, (member, *each), None) for each in calls
        )
        try:
            return _work_for(options, submit, list(outputs))
        except RingleaderError as error:
            raise for_torch(error) from error

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> Work:
        """Serves `all_reduce`. The short form takes one tensor and the reduction."""
        tensor = tensors[0] if type(tensors) is list and len(tensors) == 1 else _only(tensors)
        # Training makes this call most, so a plain sum goes straight to the group.
        x = collectives.quick_view(tensor)
        if x is None or type(opts) is not dist.AllreduceOptions or opts.reduceOp != _SUM:
            return self.allreduce_coalesced([tensor], op if opts is None else opts)
        try:
            if opts.asyncOp:
                return Work([self._group.all_reduce(x, out=x, async_op=True)], [tensor])
            self._group.all_reduce(x, out=x)
        except RingleaderError as error:
            raise for_torch(error) from error
        return Work([], [tensor])

    def allreduce_coalesced(self, tensors: Any, opts: Any = None) -> Work:
        """Serves `all_reduce_coalesced`."""
        if not any(tensor.is_sparse for tensor in tensors):
            return self._start(opts, tensors, collectives.all_reduce, tensors, _reduction(opts))
        # A sparse tensor is read now and not in its turn, so an earlier sum of it must have ended.
        for tensor in tensors:
            if earlier := self._sparse_sums.get(id(tensor)):
                earlier.wait()
        calls = ((tensor, _reduction(opts)) for tensor in tensors)
        work = self._start_each(opts, tensors, collectives.sparse_sum, *calls)
        self._sparse_sums.update(dict.fromkeys(keys := [*map(id, tensors)], work))
        # With a callback, the sum is made in Python even if nobody waits for it.
        work.when_done(lambda: [self._sparse_sums.pop(key, None) for key in keys])
        return work

    def reduce(self, tensors: Any, opts: Any = 0, op: Any = None) -> Work:
        """Serves `reduce`. The short form takes one tensor, the root and the reduction."""
        x, how = _only(tensors), _reduction(opts if hasattr(opts, "reduceOp") else op)
        return self._start(opts, [x], collectives.reduce, x, how, getattr(opts, "rootRank", opts))

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        """Serves `reduce_scatter`, and a coalesced `reduce_scatter_tensor`."""
        calls = ((*pair, opts.reduceOp) for pair in zip(outputs, inputs, strict=True))
        return self._start_each(opts, outputs, collectives.reduce_scatter, *calls)

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any) -> Work:
        """Serves `reduce_scatter_tensor`."""
        return self.reduce_scatter([output], [tensor], opts)

    def broadcast(self, tensors: Any, opts: Any = 0) -> Work:
        """Serves `broadcast`. The short form takes one tensor and the root."""
        x = _only(tensors)
        return self._start(opts, [x], collectives.broadcast, x, getattr(opts, "rootRank", opts))

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        """Serves `all_gather`. The short form takes a list and one tensor."""
        if not isinstance(inputs, list):
            outputs, inputs = [outputs], [inputs]
        calls, results = zip(outputs, inputs, strict=True), [y for each in outputs for y in each]
        return self._start_each(opts, results, collectives.gather, *calls)

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        """Serves `all_gather_coalesced`, whose outputs are listed by rank."""
        return self.allgather([*zip(*outputs, strict=True)], inputs, opts)

    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        """Serves `all_gather_into_tensor`."""
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        """Serves a coalesced `all_gather_into_tensor`."""
        return self._start_each(
            opts, outputs, collectives.gather, *zip(outputs, inputs, strict=True)
        )

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        """Serves `gather`."""
        own = outputs[0] if outputs else []
        return self._start(opts, own, collectives.gather, own, *inputs, opts.rootRank)

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        """Serves `scatter`."""
        return self._start(
            opts, outputs, collectives.scatter, *outputs, inputs[0] if inputs else [], opts.rootRank
        )

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        """Serves `all_to_all`."""
        return self._start(opts, outputs, collectives.all_to_all, outputs, inputs)

    def all_to_all_single(
        self, output: Any, tensor: Any, expected: Any, counts: Any, opts: Any = None
    ) -> Work:
        """Serves `all_to_all_single`."""
        return self._start(
            opts, [output], collectives.all_to_all_rows, output, tensor, expected, counts
        )

    @_raising_for_torch
    def barrier(self, opts: Any = None) -> Work:
        """Serves `barrier`. An unset timeout is negative."""
        seconds = max(opts.timeout.total_seconds(), 0) if opts else 0
        return _work_for(
            opts, [functools.partial(self._group.barrier, timeout=seconds or None)], []
        )

    @_raising_for_torch
    def send(self, tensors: Any, dst: int, tag: int) -> Work:
        """Serves `send` and `isend`."""
        x = collectives.view(_only(tensors))
        return Work([self._member.mailbox.send(x, dst, tag, math.inf)], tensors, self._watch)

    @_raising_for_torch
    def recv(self, tensors: Any, src: int | None, tag: int) -> Work:
        """Serves `recv` and `irecv`. As on Gloo, it has no deadline until somebody waits for it."""
        room, source = collectives.writable(_only(tensors)), ANY if src is None else src
        return Work([self._member.mailbox.receive_into(room, source, tag)], tensors, self._watch)

    def _watch(self, awaited: Future[Any]) -> None:
        deadline = Deadline(self._member.timeout)
        reason = f"aborted the group: a message took over {deadline}"
        enforce(deadline, awaited, lambda: self._member.mesh.abort(reason))

    def recv_anysource(self, tensors: Any, tag: int) -> Work:
        """Serves `recv` with no source."""
        return self.recv(tensors, None, tag)

    # Other releases of torch use other names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced = reduce_scatter
    alltoall_base = all_to_all_single

    def abort(self) -> None:
        """Break the group on every rank."""
        self._group.abort("torch aborted it")

    @_raising_for_torch
    def shutdown(self) -> None:
        """Finish the calls that are queued, and leave. Raise if one failed and nobody waited."""
        self._leave(self._group.close)

    def _shut_down_at_exit(self) -> None:
        self._leave(self._group._close_at_exit)

    def _leave(self, close: Callable[[], None]) -> None:
        atexit.unregister(self._shut_down_at_exit)
        if not forking.is_child:
            self._watch(closed := started_future())  # A send that nobody receives has no deadline.
            try:
                close()
            finally:
                closed.set_result(None)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        """Change the timeout of later calls."""
        self._member.timeout = timeout.total_seconds()

    def getBackendName(self) -> str:
        """torch's C++ asks for this."""
        return "ringleader"

    # torch keeps these on a group's C++ backends, of which this one has none.
    @property
    def _device_types(self) -> list[Any]:
        return [torch.device("cpu")]

    @property
    def group_name(self) -> str:
        """The name under which torch has registered the group."""
        return self._name

    @property
    def group_desc(self) -> str:
        """What the user has called the group."""
        return self._description

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description
