"""Orders one variable's ops across executors, each of which orders only its own.

An assignment comes after every op that was submitted before it, and before every later one. A fetch
comes after every write. Reads and additions do not wait for each other: if they did, threads that
train through a parameter server would take turns.

While an executor's error stands, the writes that it dropped are missing from the variable, so no
other executor may use it as though they had happened.

No lock is needed. Ops that race have no order to keep, and an op only ever follows one that is
already queued, so there can be no cycle.
"""

from collections.abc import Sequence
from typing import TypeAlias

from ringleader.client.execution.operation import Operation, Stream, reported

# The latest op of each kind that each stream, by its id, has on one variable.
Accesses: TypeAlias = dict[tuple[int, str], Operation]
# What an op does to each of some variables.
Uses: TypeAlias = Sequence[tuple[Accesses, str]]


WRITES = ("update", "assign")


def awaited(uses: Uses, stream: Stream) -> list[Operation]:
    """Return the ops of other streams that a new op must follow. Raise if one lost a write."""
    found, own = [], id(stream)
    for accesses, access in uses:
        if len(accesses) > 1 or (own, access) not in accesses:
            for (other, earlier), operation in accesses.copy().items():
                conflict = "assign" in (earlier, access) or (earlier, access) == ("update", "fetch")
                if conflict and other != own and not operation.done:
                    found.append(operation)
                elif operation.uncleared and earlier in WRITES and other != own:
                    refuse_if_dropped(operation)
    return found


def follow(operation: Operation, uses: Uses, stream: Stream) -> None:
    """Give a new op its place after those of other streams."""
    if earlier := awaited(uses, stream):
        operation.follows = earlier
        # Whoever fetches checks for itself, so that a failure does not stop its executor too.
        written = [op for accesses, access in uses if access != "fetch" for op in writes(accesses)]
        operation.relies_on = [each for each in earlier if each in written]


def writes(accesses: Accesses) -> list[Operation]:
    """Return each stream's latest writes."""
    return [operation for (_, access), operation in accesses.copy().items() if access in WRITES]


def refuse_if_dropped(write: Operation) -> None:
    """Raise if a write is missing from its variable, by an error that has not been cleared."""
    if write.uncleared and (error := write.error):
        raise reported(error).reworded(
            f"{error}\nSo this variable lacks the {write.name} submitted at {write.site}: "
            "call ctx.wait(), or clear_error() on that executor, to go on."
        )


def note(uses: Uses, stream: Stream, operation: Operation) -> None:
    """Remember an op that has been queued."""
    for accesses, access in uses:
        accesses[id(stream), access] = operation
