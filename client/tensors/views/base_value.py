"""Base: the present value that a tensor and its views share, like `ndarray.base`."""

from __future__ import annotations

import threading
from typing import Any, Protocol

import numpy as np

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.dispatcher import dispatch, recorded
from ringleader.client.dispatch.gpu_values import BorrowedGpuValue, copy_to_share
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import Trace
from ringleader.client.dispatch.values import BorrowedValue, Value
from ringleader.client.execution import ordering
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.tensors.views import writes
from ringleader.client.tensors.views.writes import Undo, Write
from ringleader.core.deadline import Deadline
from ringleader.core.ops import manipulation, variables


class Exports(Protocol):
    """The NumPy arrays that were exported from a base. It is false while there are none."""

    def collect(self, base: Base) -> None:
        """Write the arrays' changes into the base, which is about to be read."""

    def revoke(self) -> None:
        """Make the arrays read-only, as their base is about to be written."""


class Base:
    """The value that a tensor and its views share. `trace` is the one it was made in, if any."""

    # Class-level defaults keep `__init__` fast.
    undos: tuple[Undo, ...] = ()
    exports: Exports | None = None
    is_variable = False
    # Changes at each write.
    version: Any = 0

    def __init__(self, value: Value, trace: Trace | None) -> None:
        self.value, self.trace = value, trace
        # Held from a write's first read to its end, so that no thread's write is lost.
        self.lock = threading.RLock()

    def read(self) -> Value:
        """Return the value for an op to read."""
        if trace := scope.trace:
            trace.note_read(self)
        # Locked, or a write in place could find the value unshared just before this takes it.
        with self.lock:
            if self.undos:
                self._undo_failures()
            if self.exports:
                self.exports.collect(self)
            return self.value

    def latest(self) -> Value:
        """Like `read`, but after the writes that any thread has submitted."""
        return self.read()

    def fetched(self, deadline: Deadline) -> Value:
        """Like `latest`, for a caller who is about to wait for the value."""
        return self.read()

    def write(self, write: Write) -> None:
        """Take the result of an op on the value, which must have been read under the lock."""
        if trace := scope.trace:
            trace.note_write(self)
        if self.exports:
            self.exports.revoke()
        if isinstance(self.value, BorrowedValue) and not trace:
            self.replace(_write_to_memory(self.value, write))
        else:
            self.replace(*writes.submit(write, lambda: self.value))

    def share(self) -> None:
        """Move a local value into memory that others may write to, as though it were borrowed."""
        with self.lock:
            if isinstance(old := self.read(), BorrowedValue):
                return
            if old.gpu is None:
                device = old.device or placement.current_devices().local
                self.replace(BorrowedValue(np.array(old.read(), order="C"), device))
            else:
                self.replace(
                    BorrowedGpuValue(copy_to_share(old.resident(), old.device), old.device)
                )

    def replace(self, value: Value, undo: Undo | None = None) -> None:
        """Take another value."""
        if undo or self.undos:
            self.undos = tuple(each for each in (*self.undos, undo) if each and each.restore)
        self.value = value
        self.version += 1

    def _undo_failures(self) -> None:
        with scope.changed(trace=None):
            for position, undo in enumerate(self.undos):
                # Later writes were made from this one's result, so they have failed too.
                if (restore := undo.restore) and undo.is_due():
                    old = restore()
                    self.undos = self.undos[:position]
                    if old is not None:
                        self.replace(old, Undo(old, restore) if old.is_pending else None)
                    return
            self.undos = tuple(undo for undo in self.undos if undo.restore)


class VariableBase(Base):
    """Its `value` is a variable's cell, which stays while what it holds changes."""

    is_variable = True

    @property
    def version(self) -> Any:
        """Changes at each write to the cell."""
        return [leaf.writes for leaf in self.value.leaves()]

    def read(self) -> Value:
        """See `Base.read`."""
        return dispatch(variables.read, [self.value], {})[0]

    def latest(self) -> Value:
        """See `Base.latest`."""
        return self.read() if scope.trace else dispatch(variables.fetch, [self.value], {})[0]

    def fetched(self, deadline: Deadline) -> Value:
        """See `Base.fetched`. It raises if another executor's failure drops a write."""
        earlier = [w for cell in self.value.leaves() for w in ordering.writes(cell.accesses or {})]
        with defer_waits(wait=False):
            (value,) = dispatch(variables.fetch, [self.value], {})
        own = {operation.scheduler for operation in value.producers()}
        for write in earlier:
            if write.scheduler is None or write.scheduler not in own:
                write.join(deadline)
                ordering.refuse_if_dropped(write)
        return value

    def write(self, write: Write) -> None:
        """See `Base.write`."""
        new = write.operands[0] if write.op is manipulation.replace else write.result(self.latest())
        dispatch(variables.assign, [self.value, new], {})


def _write_to_memory(old: BorrowedValue, write: Write) -> Value:
    """Wait for the result, since the array's owner may look at any time."""
    new = write.result(old)
    return recorded(manipulation.identity, [new], {}, [old.overwrite(new)], old.device)[0]
