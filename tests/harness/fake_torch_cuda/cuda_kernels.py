"""Runs ops on CUDA tensors with the CPU's kernels, over the same memory."""

import functools

import numpy as np
import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils import _pytree as pytree

from ringleader.core.arrays import dlpack

_CPU, _CUDA = 1, 2  # DLDeviceType.
# The CPU's kernels for these never look at the elements.
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")
_VIEWS += ("set_.source_Tensor", "set_.source_Storage_storage_offset")

_fallbacks, _aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")


def _relabelled(tensor, kind, index):
    if tensor.is_sparse:
        parts = [_relabelled(part, kind, index) for part in (tensor._indices(), tensor._values())]
        return torch.sparse_coo_tensor(
            *parts, tensor.shape, check_invariants=False, is_coalesced=tensor.is_coalesced()
        )
    capsule = torch._C._to_dlpack(tensor)
    dlpack._tensor_in(capsule).device[:] = kind, index
    alias = torch._C._from_dlpack(capsule)
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def _run(op, *arguments, **options):
    gpus, aliases = [], []

    def to_cpu(value):
        if isinstance(value, torch.device) and value.type == "cuda":
            gpus.append(torch.cuda.current_stream(value).device)
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor) or not value.is_cuda:
            return value
        torch.cuda.current_stream(value.device).synchronize()
        gpus.append(value.device)
        alias = _relabelled(value, _CPU, 0)
        # The op may resize an empty output.
        aliases.append((alias := alias if alias.numel() else alias.clone(), value))
        return alias

    def to_gpu(value):
        if not isinstance(value, torch.Tensor):
            return value
        original = next((original for alias, original in aliases if alias is value), None)
        if original is None:
            return _relabelled(value, _CUDA, gpus[0].index)
        if original.shape != value.shape:
            original.set_(_relabelled(value, _CUDA, original.device.index))
        return original

    # A number that stood for a tensor reaches Python as a number again.
    arguments = [
        torch.from_numpy(np.array(x)) if np.isscalar(x) and str(formal.type) == "Tensor" else x
        for x, formal in zip(arguments, op._schema.arguments, strict=False)
    ]
    on_cpu, options = pytree.tree_map(to_cpu, (arguments, options))
    if op is not torch.ops.aten.copy_.default:
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        if len({x.device for x in tensors if x.dim()}) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    elif not arguments[0].is_cuda:
        return op(*on_cpu, **options)
    return pytree.tree_map(to_gpu, op(*on_cpu, **options))


def _borrow(name, source, target):
    """Give an op's kernel for one dispatch key to another."""
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    _aten.impl(name, functools.partial(op.redispatch, DispatchKeySet(source)), target)


def install():
    _fallbacks.fallback(_run, "CUDA")
    _aten.impl("copy_", functools.partial(_run, torch.ops.aten.copy_.default), "CUDA")
    for name in _VIEWS:
        _borrow(name, DispatchKey.CPU, "CUDA")
    _fallbacks.fallback(_run, "SparseCUDA")
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("SparseCPU"):
        if name.startswith("aten::") and not name.startswith("aten::add"):
            _borrow(name.removeprefix("aten::"), DispatchKey.SparseCPU, "SparseCUDA")
    # FSDP frees and allocates its buffers in this way.
    resize = torch.UntypedStorage.resize_
    torch.UntypedStorage.resize_ = lambda self, size: self if self.is_cuda else resize(self, size)
