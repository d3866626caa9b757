"""Gives a tensor its next value, so that a failure leaves the old one.

Where it can, the worker sees to that: the output of a failed write is the old value. The client
cannot simply hold each old value until its write has succeeded, since a loop that runs ahead of
the worker would then fill the worker's memory with them. It does so only where the worker lacks
the old value, as when a write takes a tensor to another device, and for a sharded tensor, where no
worker knows whether the others succeeded. Sharded writes may therefore run only a little ahead.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ringleader.client.dispatch import placement, submission
from ringleader.client.dispatch.dispatcher import dispatch, recorded
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, RemoteValue, Value
from ringleader.client.tensors.views import backlog
from ringleader.core.dtypes import is_string
from ringleader.core.ops import OpDef, manipulation
from ringleader.core.references import has_one_holder, is_private

# Below this, a copy costs less than finding out whether one is needed.
_IN_PLACE_BYTES = 256 << 10


class Write(NamedTuple):
    """A tensor's new value is `op(old, *operands, **attributes)`."""

    op: OpDef
    operands: Sequence[Value]
    attributes: Mapping[str, Any]

    def result(self, old: Value) -> Value:
        """Submit the write as an ordinary op."""
        if self.op is manipulation.replace:
            return self.operands[0]
        return dispatch(self.op, [old, *self.operands], self.attributes)[0]


class Undo:
    """Restores the old value if a write's ops fail, and drops it once they succeed."""

    def __init__(self, value: Value, restore: Callable[[], Value | None]) -> None:
        self._operations = value.producers()
        self.restore: Callable[[], Value | None] | None = restore
        for operation in self._operations:
            operation.watch(self._on_done)
        self._on_done()

    def is_due(self) -> bool:
        """Whether an op has failed, and the program has since cleared the error."""
        for operation in self._operations:
            if (scheduler := operation.scheduler) and operation.doomed and not scheduler.error:
                operation.join()  # It may have started before the error or the cancel.
        failed = [operation for operation in self._operations if operation.done and operation.error]
        return bool(failed) and not any(operation.uncleared for operation in failed)

    def _on_done(self, _: object = None) -> None:
        if all(operation.succeeded for operation in self._operations):
            self.restore = None


def submit(write: Write, held: Callable[[], Value]) -> tuple[Value, Undo | None]:
    """Return the value that follows `held()`, and an undo unless there is no need for one.

    `held` is a function because any further reference to the old value rules out a write in place.
    """
    if held().is_sharded:
        return _submit_sharded(write, held())
    op = write.op
    donated = op.in_place is not None and _can_donate(held, write.operands)
    old = held()
    inputs = [old, *write.operands]
    if _worker_can_restore(old) and placement.place(inputs) is old.device:
        return dispatch(_as_write(op, donated), inputs, write.attributes)[0], None
    if donated and isinstance(old, LocalValue) and _runs_beside(old, inputs):
        in_place = _in_place(op) if old.gpu is None else _as_write(op, donated)
        new = dispatch(in_place, inputs, write.attributes)[0]
    else:
        new = write.result(old)
    if new.is_ready or scope.trace:
        return new, None
    if old.device and old.device.custom and new.device is old.device:
        pairs = list(zip(old.leaves(), new.leaves(), strict=False))
        if len(old.leaves()) == len(new.leaves()) and all(_is_like(*pair) for pair in pairs):
            guarded = new.with_leaves(_replace(*pair) for pair in pairs)
            return recorded(manipulation.identity, [new], {}, [guarded], new.device)[0], None
    return new, Undo(new, lambda: old)


def _runs_beside(old: LocalValue, inputs: Sequence[Value]) -> bool:
    target = placement.place(inputs)
    return target.is_local and target.gpu == old.gpu


def _submit_sharded(write: Write, old: Value) -> tuple[Value, Undo | None]:
    """Keep the tensor's split, and hold all of the old value until every shard has the new one."""
    scheduler = old.device.client.scheduler()
    if not scope.trace:
        backlog.wait(scheduler)
    new = write.result(old)
    if new.device is old.device and _split(new) != _split(old):
        (new,) = dispatch(manipulation.replace, [old, new], {}, old.device)
    if new.is_ready or scope.trace:
        return new, None
    backlog.add(scheduler, old, new)
    return new, Undo(new, lambda: old)


def _split(value: Value) -> object:
    return value.axis, [leaf.spec.shape for leaf in value.leaves()]


def _worker_can_restore(old: Value) -> bool:
    """Whether `old` will be on its worker by the time that a write could be dropped there."""
    if not isinstance(old, RemoteValue) or scope.trace or old.connection.lost:
        return False
    keeps_spec = old.spec.known and not is_string(old.dtype)
    return keeps_spec and (old.producer.succeeded or old.producer.stream is _stream_to(old))


def _stream_to(value: RemoteValue) -> object:
    return value.device.client.scheduler().remote.stream(value.connection)


def _is_like(old: Value, new: Value) -> bool:
    return new.device is old.device and new.spec == old.spec and _worker_can_restore(old)


def _replace(old: Value, new: Value) -> Value:
    return submission.run(_as_write(manipulation.replace, False), [old, new], {}, old.device)[0]


def _can_donate(held: Callable[[], Any], operands: Sequence[Value]) -> bool:
    """Whether no tensor, tape or pending op would see the old value change."""
    if scope.trace or held().spec.nbytes < _IN_PLACE_BYTES or is_string(held().dtype):
        return False
    if isinstance(held(), RemoteValue):
        # Earlier ops on the same stream hold no reference, but they run before the write.
        is_home = not held().connection.lost and held().home is _stream_to(held())
        return is_home and has_one_holder(held)
    if not isinstance(held(), LocalValue):
        return False
    if (last := held().producer) and last.name == "setitem":
        # A loop of small writes that ran ahead would find each value held, and copy them all.
        for operation in filter(None, [last, *(value.producer for value in operands)]):
            operation.join()
    return held().is_ready and has_one_holder(held) and is_private(lambda: held().resident())


@functools.cache
def _as_write(op: OpDef, donated: bool) -> OpDef:
    return dataclasses.replace(op, write="donate" if donated else "replace")


@functools.cache
def _in_place(op: OpDef) -> OpDef:
    assert op.in_place is not None
    return dataclasses.replace(op, kernel=op.in_place)
