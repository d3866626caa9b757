"""Runs an executor's local ops and uploads, on a thread that lives only while there are any."""

import collections
import threading

import numpy as np

from ringleader.client.execution.operation import Generation, Operation

# CuPy gives each thread its own cuBLAS and cuSOLVER handles and FFT plans, which are slow to make.
_LINGER_SECONDS = 0.5


class LocalStream:
    """A `Stream` in this process."""

    def __init__(self) -> None:
        self.busy = False
        # Whether the thread waits a little for more ops before it ends, and is doing so now.
        self.lingers = self._is_lingering = False
        self._lock = threading.Lock()
        self._draining = threading.Lock()
        self._queue: collections.deque[Operation] = collections.deque()
        self._news, self._arrival = threading.Event(), threading.Event()

    def enqueue(self, operation: Operation) -> None:
        """See `Stream.enqueue`."""
        with self._lock:
            if not operation.queued:
                operation.queued = True
                self._queue.append(operation)
            if self._is_lingering:
                self._arrival.set()
                self.busy = True
            elif not self.busy:
                # If Ctrl-C lands here a second thread is started, and waits for the first.
                threading.Thread(target=self._drain, name="ringleader-local", daemon=True).start()
                self.busy = True

    def halt(self, generation: Generation) -> None:
        """See `Stream.halt`."""
        self._news.set()

    def _wake(self, blocker: Operation) -> None:
        self._news.set()

    def _run(self, operation: Operation) -> None:
        """Run or drop one op, once its inputs exist."""
        while operation.is_held(self._wake):
            self._news.wait()
            self._news.clear()
        operation.error = operation.inherited_error()
        if operation.work and not operation.error:
            try:
                with np.errstate(all="ignore"):
                    operation.work()
            except Exception as error:
                operation.error = operation.locate(error)

    def _drain(self) -> None:
        with self._draining:
            while operation := self._next():
                self._run(operation)
                assert operation.scheduler is not None
                operation.scheduler.finish([operation])

    def _next(self) -> Operation | None:
        with self._lock:
            self.busy = bool(self._queue)
            if self.busy or not self.lingers:
                return self._queue.popleft() if self.busy else None
            self._is_lingering = True
            self._arrival.clear()
        self._arrival.wait(_LINGER_SECONDS)
        with self._lock:
            self.busy, self._is_lingering = bool(self._queue), False
            return self._queue.popleft() if self.busy else None
