"""Takes the commonest calls straight to their kernels, when the dispatcher has nothing to do.

Its way into Python and back takes longer than a small call does.
"""

import datetime
from typing import Any

import torch
import torch.distributed as dist
from torch._C import DispatchKey, DispatchKeySet
from torch._C._distributed_c10d import AllgatherOptions, _allow_inflight_collective_as_graph_input
from torch.autograd import _profiler_enabled

from ringleader.torch._kernels import KERNELS
from ringleader.torch._process_group import ProcessGroup
from ringleader.torch._untraced import untraced
from ringleader.torch._work import handle_of

_MILLISECOND = datetime.timedelta(milliseconds=1)
# The dispatch keys that a thread always has.
_NO_MODES = DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView).raw_repr()


class ProcessGroupWithShortcuts(ProcessGroup):
    """Each method is written out, since torch ends the recursion of `super()` by its name."""

    @untraced
    def allreduce(self, *arguments: Any, **keywords: Any) -> Any:
        match arguments:
            case [x], dist.AllreduceOptions() as options if _are_plain(x):
                op = options.reduceOp.op.value
                return self._collective("allreduce_coalesced_", options, [x], op)
        return super().allreduce(*arguments, **keywords)

    @untraced
    def broadcast(self, *arguments: Any, **keywords: Any) -> Any:
        match arguments:
            case [x], dist.BroadcastOptions() as options if _are_plain(x):
                return self._collective("broadcast_", options, [x], options.rootRank, 0)
        return super().broadcast(*arguments, **keywords)

    @untraced
    def allgather(self, *arguments: Any, **keywords: Any) -> Any:
        match arguments:
            case [[*outputs]], [x], AllgatherOptions() as options if _are_plain(x, *outputs):
                return self._collective("allgather_", options, [outputs], [x])
        return super().allgather(*arguments, **keywords)

    @untraced
    def send(self, *arguments: Any, **keywords: Any) -> Any:
        match arguments:
            case [x], int(dst), int(tag) if _are_plain(x):
                return KERNELS["send"](self, [x], dst, tag)
        return super().send(*arguments, **keywords)

    @untraced
    def recv(self, *arguments: Any, **keywords: Any) -> Any:
        match arguments:
            case [x], int(src), int(tag) if _are_plain(x):
                return KERNELS["recv_"](self, [x], src, tag)
        return super().recv(*arguments, **keywords)

    def _collective(self, op: str, options: Any, *arguments: Any) -> Any:
        work = KERNELS[op](self, *arguments, options.asyncOp, options.timeout // _MILLISECOND)
        return handle_of(work) if work.futures else work


def _are_plain(*tensors: Any) -> bool:
    """Whether no subclass, mode, transform or profiler would act on a call with these tensors."""
    for tensor in tensors:
        if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.is_sparse:
            return False
    return (
        torch._C._dispatch_tls_local_include_set().raw_repr() | _NO_MODES == _NO_MODES
        and not _profiler_enabled()
        and not _allow_inflight_collective_as_graph_input()
    )
