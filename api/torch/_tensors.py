"""Views a tensor's own memory as a NumPy array, or as a CUDA array that the group takes."""

import contextlib
from typing import Any

import ml_dtypes
import numpy as np
import torch

from ringleader.core.arrays import cuda_arrays
from ringleader.errors import RingleaderError

_NAMES = (
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_TYPE_STRINGS = {getattr(torch, name): np.dtype(name).str for name in _NAMES}
_TYPE_STRINGS[torch.bfloat16] = np.dtype(np.uint16).str
# As on Gloo, the other floats, such as those of 8 bits, can be moved and not added.
for _dtype in vars(torch).values():
    if type(_dtype) is torch.dtype and (_dtype.is_floating_point or _dtype.is_complex):
        _TYPE_STRINGS.setdefault(_dtype, f"|V{_dtype.itemsize}")


class _Memory:
    """The base of an array, which keeps its tensor alive."""

    __slots__ = ("__array_interface__", "tensor")
    __array_interface__: dict[str, Any]
    tensor: Any


def view(tensor: Any) -> Any:
    """Return a tensor's memory. An unusual tensor is left for the group to read or refuse.

    DLPack is several times slower, and `tensor.numpy()` would forbid resizing the tensor.
    """
    dtype = tensor.dtype
    is_dense = tensor.layout is torch.strided and dtype in _TYPE_STRINGS
    if not is_dense or tensor.is_conj() or tensor.is_neg():
        return tensor.detach()
    if tensor.is_cuda:
        return _on_gpu(tensor.detach())
    address, itemsize = tensor.data_ptr(), dtype.itemsize
    # Once its storage is freed, a tensor's address is only its offset.
    if not address or address == tensor.storage_offset() * itemsize:
        return tensor.detach()
    memory = _Memory()
    memory.tensor = tensor
    memory.__array_interface__ = {
        "data": (address, False),
        "shape": tensor.shape,
        "strides": None if tensor.is_contiguous() else tuple(n * itemsize for n in tensor.stride()),
        "typestr": _TYPE_STRINGS[dtype],
    }
    array = np.asarray(memory)
    return array.view(ml_dtypes.bfloat16) if dtype is torch.bfloat16 else array


def _on_gpu(tensor: Any) -> Any:
    """The group reads a CUDA tensor itself, unless CuPy knows its dtype only as raw bytes."""
    if (raw := _TYPE_STRINGS[tensor.dtype]).startswith("|V"):
        with contextlib.suppress(RingleaderError):  # The group raises it again, on every rank.
            bits = cuda_arrays.view(tensor.view(getattr(torch, f"uint{8 * tensor.itemsize}")))
            # The group cannot tell that this array is in use on torch's stream.
            torch.cuda.current_stream(tensor.device).synchronize()
            return bits.view(raw)
    return tensor


def views(tensors: list[Any]) -> list[Any]:
    """Return the memory of each tensor."""
    return [*map(view, tensors)]
