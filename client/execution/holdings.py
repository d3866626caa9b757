"""Holdings: which shards each task holds, so that the error for a lost worker can name them."""

import weakref
from collections.abc import Sequence

from ringleader.core.errors import PeerLostError, RingleaderError


class Holdings:
    """Knows each sharded device for as long as that lives."""

    def __init__(self) -> None:
        self._tasks = weakref.WeakKeyDictionary[str, Sequence[str]]()

    def add(self, device: str, tasks: Sequence[str]) -> None:
        """Note the task that holds each of a device's shards."""
        self._tasks[device] = tasks

    def explain(self, error: RingleaderError) -> RingleaderError:
        """Add to an error the shards that were lost, unless it has come back with them."""
        lost = error.tasks if isinstance(error, PeerLostError) else ()
        shards = [
            f"shard {index} of {device}"
            for device, tasks in self._tasks.copy().items()
            for index, task in enumerate(tasks)
            if task in lost
        ]
        note = f"; it held {' and '.join(shards)}"
        return error.reworded(f"{error}{note}") if shards and note not in str(error) else error
