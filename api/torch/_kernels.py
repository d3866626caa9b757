"""Kernels for torch's `c10d` ops, by which every call reaches a process group of ours.

torch's own kernels hand a call to a backend, which cannot be written in Python. Ours run just
before those, and after tensor subclasses, dispatch modes and the profiler have had their say.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch._C import DispatchKey

from ringleader import ANY
from ringleader.errors import MismatchError
from ringleader.torch._cuda import OnCurrentStreams
from ringleader.torch._process_group import ProcessGroup
from ringleader.torch._tensors import view, views
from ringleader.torch._untraced import untraced
from ringleader.torch._work import Work, handle_of

_REDUCTIONS = {
    int(dist.ReduceOp.SUM): "sum",
    int(dist.ReduceOp.AVG): "mean",
    int(dist.ReduceOp.PRODUCT): "prod",
    int(dist.ReduceOp.MIN): "min",
    int(dist.ReduceOp.MAX): "max",
    int(dist.ReduceOp.BAND): "and",
    int(dist.ReduceOp.BOR): "or",
    int(dist.ReduceOp.BXOR): "xor",
}
_BACKEND_KEYS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_CPU_KEYS = DispatchKey.CPU, DispatchKey.SparseCPU
_CUDA_KEYS = DispatchKey.CUDA, DispatchKey.SparseCUDA

Kernel = Callable[..., Work]
KERNELS: dict[str, Kernel] = {}
_library = torch.library.Library("c10d", "IMPL")


def register_kernels() -> None:
    """Put each kernel in front of torch's own, to which it leaves every other process group."""
    for name, kernel in KERNELS.items():
        op = getattr(torch.ops.c10d, name).default
        before = {
            # torch would resolve such a view into a copy, and a result there would be lost.
            key: torch.library.get_kernel(op, key).call_boxed
            for key in ("Conjugate", "Negative")
        }
        before["BackendSelect"] = functools.partial(_redispatch, op)
        for key, theirs in before.items():
            _library.impl(name, _choosing(op, kernel, theirs), key, with_keyset=True)


def _redispatch(op: Any, keys: Any, *arguments: Any) -> Any:
    return op.redispatch(keys & _BACKEND_KEYS, *arguments)


def _choosing(op: Any, kernel: Kernel, theirs: Callable[..., Any]) -> Callable[..., Any]:
    place = [argument.name for argument in op._schema.arguments].index("process_group")
    returns_outputs = len(op._schema.returns) > 1

    @untraced
    def choose(keys: Any, *arguments: Any) -> Any:
        group = dist.ProcessGroup.unbox(arguments[place])
        if not isinstance(group, ProcessGroup):
            return theirs(keys, *arguments)
        if (key := (keys & _BACKEND_KEYS).highestPriorityTypeId()) not in _CPU_KEYS:
            if key not in _CUDA_KEYS:
                return theirs(keys, *arguments)
            group = OnCurrentStreams(group, arguments)
        handle = handle_of(kernel(group, *arguments[:place], *arguments[place + 1 :])).boxed()
        return (arguments[0], handle) if returns_outputs else handle

    return choose


def _kernel(name: str) -> Callable[[Kernel], Kernel]:
    """A kernel takes the group, and then the op's other arguments, less any at their defaults."""
    return lambda kernel: KERNELS.setdefault(name, kernel)


@_kernel("allreduce_")
def _all_reduce(pg: ProcessGroup, tensors: Any, op: Any, sparse_indices: Any, *how: Any) -> Work:
    return _all_reduce_coalesced(pg, [_only(tensors)], op, *how)


@_kernel("allreduce_coalesced_")
def _all_reduce_coalesced(pg: ProcessGroup, tensors: Any, op: Any, *how: Any) -> Work:
    if len(tensors) == 1 and tensors[0].is_sparse and _name_of(op) == "sum":
        return pg.run(functools.partial(_sparse_sum, pg, *tensors), tensors)
    x = view(*tensors) if len(tensors) == 1 else dict(enumerate(views(tensors)))
    call = functools.partial(pg.group.all_reduce, x, _name_of(op), out=x)
    return pg.start("all_reduce", [call], tensors, *how)


def _sparse_sum(pg: ProcessGroup, tensor: Any) -> None:
    def result(call: Callable[..., Any], x: Any, **options: Any) -> Any:
        """A blocking call's error would count as read, though nobody may wait for the sum."""
        value, error = call(x, async_op=True, **options).hand_over()
        if error:
            raise error
        return value

    own = tensor.detach().cpu().coalesce()
    kind = f"{own.dtype}{list(own.shape)} with {own.sparse_dim()} sparse dimensions"
    if len(set(kinds := result(pg.group.all_gather_object, kind))) > 1:
        raise MismatchError(f"the ranks disagree about a sparse all_reduce: {kinds}")
    indices = torch.from_numpy(result(pg.group.all_gather, view(own.indices().T))).T
    values = own.values().new_empty((indices.shape[1], *own.values().shape[1:]))
    result(pg.group.all_gather, view(own.values()), out=view(values))
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(total.coalesce())


@_kernel("reduce_")
def _reduce(pg: ProcessGroup, tensors: Any, op: Any, root: int, _: int, *how: Any) -> Work:
    x = view(_only(tensors))
    call = functools.partial(pg.group.reduce, x, _name_of(op), root, out=x)
    return pg.start("reduce", [call], tensors, *how)


@_kernel("broadcast_")
def _broadcast(pg: ProcessGroup, tensors: Any, root: int, _: int, *how: Any) -> Work:
    x = view(tensor := _only(tensors))
    # The root's tensor may be an expanded one, which cannot be an output.
    out = None if pg.group.rank == root and not tensor.is_contiguous() else x
    call = functools.partial(pg.group.broadcast, x, root, out=out)
    return pg.start("broadcast", [call], tensors, *how)


@_kernel("allgather_")
def _all_gather(pg: ProcessGroup, lists: Any, inputs: Any, *how: Any) -> Work:
    calls = _flat(pg.group.all_gather, map(views, lists), views(inputs))
    return pg.start("all_gather", calls, [y for outputs in lists for y in outputs], *how)


@_kernel("allgather_coalesced_")
def _all_gather_coalesced(pg: ProcessGroup, lists_by_rank: Any, inputs: Any, *how: Any) -> Work:
    return _all_gather(pg, [*zip(*lists_by_rank, strict=True)], inputs, *how)


@_kernel("_allgather_base_")
def _all_gather_single(pg: ProcessGroup, output: Any, tensor: Any, *how: Any) -> Work:
    calls = _flat(pg.group.all_gather, [view(output)], [view(tensor)])
    # As on Gloo, the call's future holds each rank's share.
    shares = [*output.chunk(pg.group.size)] if output.dim() else [output]
    return pg.start("all_gather", calls, shares, *how)


@_kernel("allgather_into_tensor_coalesced_")
def _all_gather_single_coalesced(pg: ProcessGroup, outputs: Any, inputs: Any, *how: Any) -> Work:
    calls = _flat(pg.group.all_gather, views(outputs), views(inputs))
    return pg.start("all_gather", calls, outputs, *how)


@_kernel("gather_")
def _gather(pg: ProcessGroup, lists: Any, inputs: Any, root: int, *how: Any) -> Work:
    outputs = _only(lists) if lists else []
    calls = _flat(pg.group.gather, [views(outputs)], views(inputs), root)
    return pg.start("gather", calls, outputs, *how)


@_kernel("scatter_")
def _scatter(pg: ProcessGroup, outputs: Any, lists: Any, root: int, *how: Any) -> Work:
    calls = _flat(pg.group.scatter, views(outputs), map(views, lists or [[]]), root)
    return pg.start("scatter", calls, outputs, *how)


@_kernel("reduce_scatter_")
def _reduce_scatter(pg: ProcessGroup, outputs: Any, lists: Any, op: Any, *how: Any) -> Work:
    calls = _flat(pg.group.reduce_scatter, views(outputs), map(views, lists), _name_of(op))
    return pg.start("reduce_scatter", calls, outputs, *how)


@_kernel("_reduce_scatter_base_")
def _reduce_scatter_single(pg: ProcessGroup, output: Any, tensor: Any, *rest: Any) -> Work:
    return _reduce_scatter_single_coalesced(pg, [output], [tensor], *rest)


@_kernel("reduce_scatter_tensor_coalesced_")
def _reduce_scatter_single_coalesced(
    pg: ProcessGroup, outputs: Any, inputs: Any, op: Any, *how: Any
) -> Work:
    calls = _flat(pg.group.reduce_scatter, views(outputs), views(inputs), _name_of(op))
    return pg.start("reduce_scatter", calls, outputs, *how)


@_kernel("alltoall_")
def _all_to_all(pg: ProcessGroup, outputs: Any, inputs: Any, *how: Any) -> Work:
    calls = _flat(pg.group.all_to_all, [views(outputs)], [views(inputs)])
    return pg.start("all_to_all", calls, outputs, *how)


@_kernel("alltoall_base_")
def _all_to_all_single(
    pg: ProcessGroup, output: Any, tensor: Any, coming: Any, going: Any, *how: Any
) -> Work:
    size = pg.group.size
    shares = [_split(view(output), coming, size)], [_split(view(tensor), going, size)]
    return pg.start("all_to_all", _flat(pg.group.all_to_all, *shares), [output], *how)


def _split(array: Any, rows: list[int], size: int) -> Iterator[Any]:
    """Yield each rank's rows. It raises when the group reads it, so that every rank is told."""
    rows = rows or [len(array) // size] * size
    if min(rows) < 0 or sum(rows) != len(array):
        raise ValueError(f"{len(array)} rows cannot be split as {rows}")
    for count, end in zip(rows, np.cumsum(rows).tolist(), strict=True):
        yield array[end - count : end]


@_kernel("barrier")
def _barrier(pg: ProcessGroup, tensor: Any, devices: Any, *how: Any) -> Work:
    return pg.start("barrier", [pg.group.barrier], [], *how)


# As on Gloo, a message has no deadline until somebody waits for it.
@_kernel("send")
def _send(pg: ProcessGroup, tensors: Any, dst: int, tag: int) -> Work:
    call = functools.partial(pg.group.send, view(_only(tensors)), dst, tag, timeout=math.inf)
    return pg.start_message("send", call, tensors)


@_kernel("recv_")
def _recv(pg: ProcessGroup, tensors: Any, src: Any, tag: int) -> Work:
    call = functools.partial(pg.group.recv_into, view(_only(tensors)), src, tag, timeout=math.inf)
    return pg.start_message("recv", call, tensors)


@_kernel("recv_any_source_")
def _recv_any_source(pg: ProcessGroup, tensors: Any, tag: int) -> Work:
    return _recv(pg, tensors, ANY, tag)


def _flat(call: Callable[..., Any], outs: Any, xs: Any, *arguments: Any) -> list[Any]:
    """Return a call for each output and its input. torch lets their shapes differ."""
    return [
        functools.partial(call, x.ravel(), *arguments, out=out.ravel())  # The quicker way.
        if _is_contiguous(x) and _is_contiguous(out)
        else functools.partial(call, x, *arguments, out=out, flat=True)
        for out, x in zip(outs, xs, strict=True)
    ]


def _is_contiguous(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.c_contiguous


def _only(tensors: list[Any]) -> Any:
    if len(tensors) != 1:
        raise dist.DistBackendError(f"a rank gives one tensor to this call, not {len(tensors)}")
    return tensors[0]


def _name_of(op: Any) -> str:
    """The group refuses a name that it does not know, on every rank."""
    kind = op if isinstance(op, int) else op.op()
    return _REDUCTIONS.get(kind) or str(dist.ReduceOp.RedOpType(kind).name)
