"""What torch keeps beside a tensor's memory, and leaves out of its DLPack export."""

import sys
from typing import Any

from ringleader.core.errors import InvalidTypeError

_NO_STREAM = -1  # In DLPack: the consumer needs no stream to wait for the producer's.


def is_tensor(value: Any) -> bool:
    """Whether `value` is one of torch's tensors. It does not import torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def current_stream(gpu: int) -> int:
    """Return CUDA's handle of torch's current stream on a GPU. The default stream's is 0."""
    return int(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream)


def export_from_gpu(tensor: Any, **options: Any) -> Any:
    """Return a CUDA tensor's DLPack capsule, for use on torch's current stream."""
    # torch exports only from its own current GPU, which need not be CUDA's.
    with sys.modules["torch"].cuda.device(tensor.device):
        return tensor.__dlpack__(stream=_NO_STREAM, **options)


def in_memory(tensor: Any, *, may_copy: bool) -> Any:
    """Return a tensor whose memory holds this one's elements, or raise if there is none."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor:
        tensor = _awaited(tensor)
    if tensor.is_neg() or tensor.is_conj():
        if not may_copy:
            raise InvalidTypeError(
                "the tensor is a conjugated or negated view: use its .resolve_conj().resolve_neg()"
            )
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.layout != torch.strided:
        raise InvalidTypeError(f"the tensor's layout is {tensor.layout}: use its .to_dense()")
    if tensor.is_quantized:
        raise InvalidTypeError("the tensor is quantized: use its .dequantize()")
    # A subclass that carries out its own ops gives its memory, if it has any, its own meaning.
    is_opaque = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_opaque or tensor.is_meta or (tensor.numel() and not _has_storage(tensor)):
        instead = "a plain tensor on the CPU"
        if hasattr(tensor, "full_tensor"):
            instead = "its .full_tensor(), or its .to_local() for this rank's part"
        raise InvalidTypeError(
            f"this {type(tensor).__name__} has no memory of its own: pass {instead}"
        )
    return tensor


def _awaited(tensor: Any) -> Any:
    """A functional collective returns a wrapper, around a tensor that it may still be filling."""
    module = sys.modules.get("torch.distributed._functional_collectives")
    if module is None or not isinstance(tensor, module.AsyncCollectiveTensor):
        return tensor
    if tensor.requires_grad:
        raise InvalidTypeError("the tensor requires a gradient: use its .detach()")
    return tensor.wait().detach()


def _has_storage(tensor: Any) -> bool:
    """A view of memory that has been freed points just past null, and not at it."""
    try:
        return bool(tensor.untyped_storage().data_ptr())
    except RuntimeError:  # As inside `vmap`.
        return False
