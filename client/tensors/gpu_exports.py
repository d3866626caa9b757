"""Gives a tensor on one of this process's GPUs to another library, through DLPack.

The tensor moves into memory of its own, which both then share. So the values that tapes and other
tensors hold never change. Where that cannot be, the library gets a copy, as NumPy does.
"""

from typing import Any

from ringleader.client.dispatch import recording
from ringleader.client.dispatch.gpu_values import BorrowedGpuValue, copy_to_share, copying, lend
from ringleader.client.dispatch.scopes import scope
from ringleader.client.execution.operation import FOREVER
from ringleader.client.tensors import exports
from ringleader.client.tensors.views.exported_arrays import ExportedArrays
from ringleader.client.tensors.views.view import View
from ringleader.core.arrays import dlpack
from ringleader.core.cuda import GpuArray
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted

_NO_WAIT = -1  # As DLPack's `stream`.


def to_capsule(view: View, stream: Any, max_version: Any, copy: bool | None) -> Any:
    """Return a capsule of complete elements, which may therefore be read on any `stream`."""
    if stream is not None and (type(stream) is not int or stream < _NO_WAIT):
        raise InvalidArgumentError(f"stream must be a CUDA stream's handle, not {quoted(stream)}")
    can_mark = max_version is not None and max_version >= (1, 0)
    array = None
    if not copy and _can_share(view, can_mark, insists=copy is False):
        array = _shared(view, wait=stream != _NO_WAIT)
    if array is None:
        exports.check_copy(view, copy is not False)
        array = _copied(view, write_back=not copy and exports.takes_writes(view))
    capsule = array.__dlpack__(stream=_NO_WAIT, max_version=max_version)
    if not (copy or exports.takes_writes(view)):
        dlpack.mark_read_only(capsule)
    return capsule


def _can_share(view: View, can_mark: bool, insists: bool) -> bool:
    base = view.base
    if base.is_variable or base.value.gpu is None or not (can_mark or view.layout.writable):
        return False
    if insists or isinstance(base.value, BorrowedGpuValue):
        return True
    # Sharing gives the tensor another value, and tapes and traces know it by the one that it has.
    return not (scope.trace or recording.any_tape_tracks(base.value, base))


def _shared(view: View, *, wait: bool) -> GpuArray | None:
    """Return the view's part of its base's shared memory, if strides can describe that."""
    was_shared = isinstance(view.base.value, BorrowedGpuValue)
    view.base.share()
    value = view.read()
    # torch aborts on negative strides.
    if not isinstance(value, BorrowedGpuValue) or min(value.memory.strides, default=0) < 0:
        return None
    # A third library may have work pending on it.
    with copying(value.device, shared=was_shared and wait):
        return value.memory


def _copied(view: View, *, write_back: bool) -> GpuArray:
    value = view.fetched(FOREVER).usable()
    if not write_back or not value.spec.nbytes:
        return copy_to_share(value.resident(), value.device)
    original = value.read()
    copy = BorrowedGpuValue(copy_to_share(value.resident(), value.device), value.device)
    with view.base.lock:
        export = ExportedArrays.of(view.base).add(view, original, False, copy)
    return lend(copy.memory, value.device, export)
