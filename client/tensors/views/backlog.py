"""Bounds the old values that an executor's sharded writes hold until they have ended."""

import weakref

from ringleader.client.dispatch.values import Value
from ringleader.client.execution.operation import Operation
from ringleader.client.execution.scheduler import Scheduler

_MAX_WRITES = 64
# For each worker, besides what the latest write holds.
_MAX_BYTES = 1 << 20

# Each write's ops, and the size of the largest shard that it replaces.
_writes = weakref.WeakKeyDictionary[Scheduler, list[tuple[list[Operation], int]]]()


def add(scheduler: Scheduler, old: Value, new: Value) -> None:
    """Count a write that has been submitted."""
    replaced = set(old.leaves()) - set(new.leaves())
    size = max((leaf.spec.nbytes for leaf in replaced), default=0)
    _writes[scheduler] = [*_writes.get(scheduler, ()), (new.producers(), size)]


def wait(scheduler: Scheduler) -> None:
    """Wait for the oldest writes to end, until there is room for another."""
    writes = _writes.get(scheduler, [])
    while len(writes) >= _MAX_WRITES or sum(size for _, size in writes) > _MAX_BYTES:
        (operations, _), *writes = writes
        for operation in operations:
            operation.join()
    _writes[scheduler] = writes
