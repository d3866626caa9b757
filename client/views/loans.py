"""Carries what other libraries write into an exported array back to its tensor.

A value is shared with ops, tapes and other tensors, and may be on a worker, so NumPy and DLPack get
a copy. Whenever the tensor is next used, the copy is compared with what it held.

The copy does not follow the tensor's own writes. So they make it read-only where that will stop
every writer, and elsewhere a write into an element that has gone out of date is an error.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from typing import Any

import numpy as np

from ringleader.client import scopes
from ringleader.client.devices import placement
from ringleader.client.execution.executor import Executor
from ringleader.client.values import LocalValue
from ringleader.client.views.bases import Base
from ringleader.client.views.steps import Step
from ringleader.client.views.view import View
from ringleader.client.views.writes import Write
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.ops import indexing
from ringleader.core.references import has_one_holder

# Past either, comparing at every use would slow a loop, so NumPy's arrays become read-only.
_MAX_COMPARED_BYTES = 1 << 20
_MAX_COMPARED_ARRAYS = 16


class _Loan:
    """One exported array. `revocable` says that its holder obeys NumPy's `writeable` flag."""

    def __init__(self, view: View, original: Array, revocable: bool) -> None:
        self.steps: tuple[Step, ...] = view.steps
        self.version, self.revocable = view.base.version, revocable
        self.original, self.buffer = original, bytearray(bytes_of(original))
        self.memory = np.ndarray(original.shape, original.dtype, self.buffer)
        self.thread = threading.get_ident()
        # Weak references to the array, and to the base that it and all its views keep alive.
        self.exported: Any = None
        self.root: Any = None

    def is_idle(self) -> bool:
        """Whether the flag would stop every write: no view, call or thread is using the array."""
        mine = self.revocable and self.thread == threading.get_ident()
        return mine and has_one_holder(self.exported) and has_one_holder(self.root)

    def was_written(self) -> bool:
        """Whether any element differs from the original. A bytearray compares by memcmp."""
        return self.buffer != bytes_of(self.original)

    def changes(self, elements: Array) -> Array | None:
        """Return which elements differ from the original, by their bits, or None if none does."""
        width, elements = self.memory.itemsize, np.asarray(elements, self.memory.dtype, order="C")
        word = np.dtype(f"u{min(width & -width, 8)}")
        now, before = (x.reshape(-1).view(word) for x in (elements, self.original))
        if not (differ := now != before).any():
            return None
        return np.asarray(differ.reshape(*self.memory.shape, -1).any(-1))


class Loans:
    """The arrays that have been exported from one base and its views."""

    def __init__(self) -> None:
        self._loans: list[_Loan] = []
        self._collecting: int | None = None

    def __bool__(self) -> bool:
        return bool(self._loans)

    def find(self, view: View, revocable: bool) -> Array | None:
        """Return the array that stands for `view` already, if there is one."""
        for loan in self._loans.copy():
            if loan.steps is view.steps and loan.version == view.base.version:
                loan.revocable &= revocable
                root, exported = loan.root(), loan.exported()
                if root is not None:
                    return root.view() if exported is None else exported  # type: ignore[no-any-return]
        return None

    def lend(self, view: View, original: Array, revocable: bool) -> Array:
        """Return a copy of `original`, which is the view's value and will not change."""
        loan = _Loan(view, np.asarray(original, order="C"), revocable)
        # Not a view of `memory`: each view that is made of this array must keep it alive.
        root = np.ndarray(original.shape, original.dtype, loan.buffer)
        exported = root.view()
        me, it = weakref.ref(self), weakref.ref(loan)
        loan.exported = weakref.ref(exported)
        loan.root = weakref.ref(root, lambda _: _end_if_unchanged(me(), it()))
        self._loans.append(loan)
        return exported

    def end(self, loan: _Loan) -> None:
        """Forget a loan. It takes no lock, because finalizers use it."""
        with contextlib.suppress(ValueError):
            self._loans.remove(loan)

    def revoke(self) -> None:
        """Make the idle arrays read-only, as their base is about to be written."""
        if self._collecting != threading.get_ident():
            for loan in filter(_Loan.is_idle, self._loans.copy()):
                self._revoke(loan)

    def _revoke(self, loan: _Loan) -> None:
        for array in (root := loan.root(), loan.exported()):
            if array is not None:
                array.flags.writeable = False
        loan.version = None
        # The array's one holder may be a tensor of `torch.from_numpy`, which ignores the flag.
        if root is None or "torch" not in sys.modules:
            self.end(loan)

    def collect(self, base: Base) -> None:
        """Write the arrays' changes into the base, whose lock is held."""
        if self._collecting == threading.get_ident():
            return  # The write below reads the base.
        with scopes.changed(device=None, policy="silent", trace=None):
            try:
                self._collecting, loans = threading.get_ident(), self._loans.copy()
                size = sum(loan.memory.nbytes for loan in loans)
                too_many = size > _MAX_COMPARED_BYTES or len(loans) > _MAX_COMPARED_ARRAYS
                for loan in loans:
                    # Asked first, since the array may be written and dropped meanwhile.
                    is_over = loan.root() is None or (too_many and loan.is_idle())
                    self._collect(base, loan)
                    if is_over:
                        self._revoke(loan)
            finally:
                self._collecting = None

    def _collect(self, base: Base, loan: _Loan) -> None:
        # Another thread may be writing, so what is compared must be what is kept.
        now = loan.memory.copy() if loan.was_written() else None
        if now is None or (changed := loan.changes(now)) is None:
            return
        view, current = View(base, loan.steps), loan.version == base.version
        # The write has happened already, so no failure of the thread's executor may drop it.
        with placement.place([base.value]).client.using(Executor("sync")):
            outdated = None if current else loan.changes(view.read().read(Deadline(None)))
            if outdated is not None and (outdated & changed).any():
                self.end(loan)
                raise FailedPreconditionError(
                    "an array that was exported from this tensor was written where the tensor had "
                    "changed since, so that write is refused: export it again, or use copy=False"
                )
            operands = [LocalValue.of(now[changed]), LocalValue.of(changed)]
            view.write(Write(indexing.setitem, operands, {"key": (indexing.TENSOR,)}))
        loan.original, loan.version = now, base.version if current else None


def _end_if_unchanged(loans: Loans | None, loan: _Loan | None) -> None:
    if loans is not None and loan is not None and not loan.was_written():
        loans.end(loan)
