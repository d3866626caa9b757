"""Orders one variable's ops across executors, each of which orders only its own.

An assignment comes after every op that was submitted before it, and before every later one. A fetch
comes after every write. Reads and additions do not wait for each other: if they did, threads that
train through a parameter server would take turns.

No lock is needed. Ops that race have no order to keep, and an op only ever follows one that is
already queued, so there can be no cycle.
"""

from collections.abc import Sequence
from typing import TypeAlias

from ringleader.client.execution.operation import Operation, Stream

# The latest op of each kind that each stream, by its id, has on one variable.
Accesses: TypeAlias = dict[tuple[int, str], Operation]
# What an op does to each of some variables.
Uses: TypeAlias = Sequence[tuple[Accesses, str]]


def awaited(uses: Uses, stream: Stream) -> list[Operation]:
    """Return the ops of other streams that a new op must follow."""
    found, own = [], id(stream)
    for accesses, access in uses:
        if len(accesses) > 1 or (own, access) not in accesses:
            for (other, earlier), operation in accesses.copy().items():
                conflict = "assign" in (earlier, access) or (earlier, access) == ("update", "fetch")
                if conflict and other != own and not operation.done:
                    found.append(operation)
    return found


def note(uses: Uses, stream: Stream, operation: Operation) -> None:
    """Remember an op that has been queued."""
    for accesses, access in uses:
        accesses[id(stream), access] = operation
