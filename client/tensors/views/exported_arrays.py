"""Carries what other libraries write into an exported array back to its tensor.

A value is shared with ops, tapes and other tensors, and may be on a worker, so NumPy and DLPack get
a copy. Whenever the tensor is next used, the copy is compared with what it held.

The copy does not follow the tensor's own writes. So they make it read-only where that will stop
every writer, and elsewhere a write into an element that has gone out of date is an error.
"""

import contextlib
import sys
import threading
import weakref
from typing import Any

import numpy as np

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.gpu_values import BorrowedGpuValue
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue
from ringleader.client.tensors.views.base_value import Base
from ringleader.client.tensors.views.view import View
from ringleader.client.tensors.views.view_ops import ViewOp
from ringleader.client.tensors.views.writes import Write
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import FailedPreconditionError, RingleaderError
from ringleader.core.ops import indexing
from ringleader.core.references import has_one_holder

# Past either, comparing at every use would slow a loop, so NumPy's arrays become read-only.
_MAX_COMPARED_BYTES = 1 << 20
_MAX_COMPARED_ARRAYS = 16


class _Export:
    """One exported array. `revocable` says that its holder obeys NumPy's `writeable` flag."""

    def __init__(self, view: View, original: Array, revocable: bool) -> None:
        self.ops: tuple[ViewOp, ...] = view.ops
        self.version, self.revocable = view.base.version, revocable
        self.original, self.buffer = original, bytearray(bytes_of(original))
        self.memory = np.ndarray(original.shape, original.dtype, self.buffer)
        self.thread = threading.get_ident()
        # Weak references to the array, and to the base that it and all its views keep alive.
        self.exported: Any = None
        self.root: Any = None
        # If the export is on a GPU: what its holder writes, and `memory` only follows.
        self.on_gpu: BorrowedGpuValue | None = None

    def is_idle(self) -> bool:
        """Whether the flag would stop every write: no view, call or thread is using the array."""
        mine = self.revocable and self.thread == threading.get_ident()
        return mine and has_one_holder(self.exported) and has_one_holder(self.root)

    def was_written(self) -> bool:
        if self.on_gpu:
            self.memory[...] = self.on_gpu.read()
        return self.buffer != bytes_of(self.original)  # A bytearray compares by memcmp.

    def changes(self, elements: Array) -> Array | None:
        """Return which elements differ from the original, by their bits, or None if none does."""
        width, elements = self.memory.itemsize, np.asarray(elements, self.memory.dtype, order="C")
        word = np.dtype(f"u{min(width & -width, 8)}")
        now, before = (x.reshape(-1).view(word) for x in (elements, self.original))
        if not (differ := now != before).any():
            return None
        return np.asarray(differ.reshape(*self.memory.shape, -1).any(-1))


class ExportedArrays:
    """The arrays that have been exported from one base and its views."""

    def __init__(self) -> None:
        self._exports: list[_Export] = []
        self._collecting: int | None = None

    @classmethod
    def of(cls, base: Base) -> "ExportedArrays":
        """Return those of a base, whose lock is held."""
        if not isinstance(base.exports, cls):
            base.exports = cls()
        return base.exports

    def __bool__(self) -> bool:
        return bool(self._exports)

    def find(self, view: View, revocable: bool) -> Array | None:
        """Return the current export of `view`, if there is one."""
        for export in self._exports.copy():
            if export.ops is view.ops and export.version == view.base.version and not export.on_gpu:
                export.revocable &= revocable
                root, exported = export.root(), export.exported()
                if root is not None:
                    return root.view() if exported is None else exported  # type: ignore[no-any-return]
        return None

    def add(
        self, view: View, original: Array, revocable: bool, on_gpu: BorrowedGpuValue | None = None
    ) -> Array:
        """Return a copy of `original`, which is the view's value and will not change.

        Given a copy `on_gpu`, that one is compared instead, for as long as the result lives.
        """
        export = _Export(view, np.asarray(original, order="C"), revocable)
        export.on_gpu = on_gpu
        # Not a view of `memory`: each view that is made of this array must keep it alive.
        root = np.ndarray(original.shape, original.dtype, export.buffer)
        exported = root.view()
        owner, entry = weakref.ref(self), weakref.ref(export)
        export.exported = weakref.ref(exported)
        export.root = weakref.ref(root, lambda _: _end_if_unchanged(owner(), entry()))
        self._exports.append(export)
        return exported

    def end(self, export: _Export) -> None:
        """Forget an array. It takes no lock, because finalizers use it."""
        with contextlib.suppress(ValueError):
            self._exports.remove(export)

    def revoke(self) -> None:
        """Make the idle arrays read-only, as their base is about to be written."""
        if self._collecting != threading.get_ident():
            for export in filter(_Export.is_idle, self._exports.copy()):
                self._revoke(export)

    def _revoke(self, export: _Export) -> None:
        for array in (root := export.root(), export.exported()):
            if array is not None:
                array.flags.writeable = False
        export.version = None
        # The array's one holder may be a tensor of `torch.from_numpy`, which ignores the flag.
        if root is None or "torch" not in sys.modules:
            self.end(export)

    def collect(self, base: Base) -> None:
        """Write the arrays' changes into the base, whose lock is held."""
        if self._collecting == threading.get_ident():
            return  # The write below reads the base.
        with scope.changed(device=None, policy="silent", trace=None):
            try:
                self._collecting, exports = threading.get_ident(), self._exports.copy()
                size = sum(export.memory.nbytes for export in exports)
                too_many = size > _MAX_COMPARED_BYTES or len(exports) > _MAX_COMPARED_ARRAYS
                for export in exports:
                    # Asked first, since the array may be written and dropped meanwhile.
                    is_over = export.root() is None or (too_many and export.is_idle())
                    self._collect(base, export)
                    if is_over:
                        self._revoke(export)
            finally:
                self._collecting = None

    def _collect(self, base: Base, export: _Export) -> None:
        # Another thread may be writing, so what is compared must be what is kept.
        now = export.memory.copy() if export.was_written() else None
        if now is None or (changed := export.changes(now)) is None:
            return
        view, current = View(base, export.ops), export.version == base.version
        # The write has happened already, so no failure of the thread's executor may drop it.
        with placement.place([base.value]).client.synchronously():
            outdated = None if current else export.changes(view.read().read())
            if outdated is not None and (outdated & changed).any():
                self.end(export)
                raise FailedPreconditionError(
                    "an array that was exported from this tensor was written where the tensor had "
                    "changed since, so that write is refused: export it again, or use copy=False"
                )
            operands = [LocalValue.of(now[changed]), LocalValue.of(changed)]
            view.write(Write(indexing.setitem, operands, {"key": (indexing.TENSOR,)}))
        export.original, export.version = now, base.version if current else None


def _end_if_unchanged(exports: ExportedArrays | None, export: _Export | None) -> None:
    with contextlib.suppress(RingleaderError):  # The tensor's next use reports a GPU's failure.
        if exports is not None and export is not None and not export.was_written():
            exports.end(export)
