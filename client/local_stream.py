"""Runs an executor's local ops and uploads, on a thread that lives only while there are any."""

import collections
import threading

import numpy as np

from ringleader.client.operation import Generation, Operation
from ringleader.core.errors import CancelledError, RingleaderError


class InputFailed(Exception):
    """An op cannot run because one of its inputs has `error`, which it inherits unchanged."""

    def __init__(self, error: RingleaderError) -> None:
        self.error = error


class LocalStream:
    """A `Stream` in this process."""

    def __init__(self) -> None:
        self.busy = False
        self._lock = threading.Lock()
        self._queue: collections.deque[Operation] = collections.deque()

    def enqueue(self, operation: Operation) -> None:
        """See `Stream.enqueue`."""
        with self._lock:
            self._queue.append(operation)
            if not self.busy:
                self.busy = True
                threading.Thread(target=self._drain, name="ringleader-local", daemon=True).start()

    def halt(self, generation: Generation) -> None:
        """See `Stream.halt`. There is nobody to tell: `run` reads the generation's error."""

    def run(self, operation: Operation) -> None:
        """Run one op on the calling thread."""
        scheduler, generation = operation.scheduler, operation.generation
        assert scheduler is not None and operation.work is not None
        try:
            # Waiting for inputs is not starting, so look for a halt again afterwards.
            action = None if generation.error else operation.work()
            operation.error = generation.error
            if action and not operation.error:
                with np.errstate(all="ignore"):
                    action()
        except InputFailed as failure:
            operation.error = failure.error
        except Exception as error:
            operation.error = operation.locate(error)
        except BaseException:
            operation.error = CancelledError("the op was interrupted")
            raise
        finally:
            scheduler.finish([operation])

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self.busy = False
                    return
                operation = self._queue.popleft()
            self.run(operation)
