"""Runs one stream of a client's ops, in order, on a thread of its own unless they are trivial.

The runner alone decides whether an op started or was dropped, so a client never has to guess.
"""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ringleader.core import encoding
from ringleader.core.device_name import cpu_name
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, ResourceExhaustedError, RingleaderError
from ringleader.core.ops import OPS, find_op
from ringleader.proto.worker_pb2 import Batch, Op
from ringleader.runtime.execution import compute, located
from ringleader.runtime.memory import OUTPUT_BITS, TensorStore
from ringleader.runtime.stateful_ops import Scope

MAX_BATCH_OPS = 4096
MAX_QUEUED_OPS = 1 << 20
MAX_QUEUED_BYTES = 2 << 30
_MAX_TRIVIAL_OPS = 8
_UNLIMITED = contextlib.nullcontext()


class OpRunner:
    """`notify` is called after each op, with True if a client may be waiting for the news.

    `cores`, if there is a limit, is held while a pure kernel runs.
    """

    def __init__(
        self,
        store: TensorStore,
        scope: Scope,
        cores: threading.Semaphore | None,
        notify: Callable[[bool], None],
    ) -> None:
        # An op's failure is appended before the op is counted as finished.
        self.failures: collections.deque[tuple[int, RingleaderError]] = collections.deque()
        self.finished = self.failed = 0
        self.current: Op | None = None
        self._accepted = self._bytes_queued = self._bytes_run = 0
        self._store = store
        self._scope = scope
        self._cores = cores
        self._notify = notify
        self._halts: dict[int, RingleaderError] = {}
        self._generation = 0
        self._stopped = False
        self._batches: queue.SimpleQueue[tuple[Batch, int] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="ringleader-ops", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        """The number of ops that are queued or running."""
        return 0 if self._stopped else self._accepted - self.finished

    @property
    def idle(self) -> bool:
        """Whether every op so far has ended."""
        return self.finished == self._accepted

    def accept(self, batch: Batch) -> None:
        """Act on a batch's urgent parts, and queue the rest."""
        for halt in batch.halts:
            self._halts.setdefault(halt.generation, encoding.decode_error(halt.error))
        for abort in batch.aborts:
            self._scope.groups.abort(abort.group, encoding.decode_error(abort.error))
        if len(batch.ops) > MAX_BATCH_OPS:
            raise InvalidArgumentError(f"a batch may have at most {MAX_BATCH_OPS:,} ops")
        queued_bytes = self._bytes_queued - self._bytes_run
        if self.backlog + len(batch.ops) > MAX_QUEUED_OPS or queued_bytes > MAX_QUEUED_BYTES:
            raise ResourceExhaustedError(
                f"an executor may have at most {MAX_QUEUED_OPS:,} ops or "
                f"{MAX_QUEUED_BYTES >> 30} GiB queued on a worker: lower its max_in_flight"
            )
        self._accepted += len(batch.ops)
        if self._is_trivial(batch):
            with np.errstate(all="ignore"):
                self._run_batch(batch)
        elif batch.ops or batch.releases or batch.closed_groups:
            size = batch.ByteSize()
            self._bytes_queued += size
            self._batches.put((batch, size))

    def stop(self, reason: RingleaderError) -> None:
        """Drop what has not started, and end any collective that has."""
        self._stopped = True
        self._scope.groups.abort(None, reason)
        self._batches.put(None)

    def join(self, timeout: float) -> bool:
        """Wait for the thread after `stop`, and return whether it has ended."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _is_trivial(self, batch: Batch) -> bool:
        """Whether to run a batch at once, which saves a client that waits two thread switches."""
        if self._bytes_run < self._bytes_queued or batch.closed_groups or self._cores:
            return False
        return len(batch.ops) <= _MAX_TRIVIAL_OPS and all(op.trivial for op in batch.ops)

    def _work(self) -> None:
        np.seterr(all="ignore")
        try:
            while entry := self._batches.get():
                self._run_batch(entry[0])
                self._bytes_run += entry[1]
                del entry  # Or an idle stream would keep its last batch alive.
        finally:
            self._scope.groups.close_all()

    def _run_batch(self, batch: Batch) -> None:
        for op in batch.ops:
            if self._stopped:
                return
            self.current = op
            first_failure = self._step(op)
            self.current = None
            self.finished += 1
            self._notify(first_failure or self.idle)
        self._release(batch.releases)
        for group in batch.closed_groups:
            self._scope.groups.close(group)

    def _step(self, op: Op) -> bool:
        """Run or drop one op, and return whether it is the first of its generation to fail."""
        self._release(op.releases)
        if op.generation > self._generation:
            self._generation = op.generation
            for generation in [g for g in list(self._halts) if g < op.generation]:
                del self._halts[generation]
        halted = self._halts.get(op.generation) if self._halts else None
        error = halted or self._run(op)
        if error is None:
            return False
        if not op.independent:
            self._halts.setdefault(op.generation, error)
        if halted:
            self._excuse(op, error)
        for index in range(len(op.devices)):
            self._store.poison(op.id << OUTPUT_BITS | index, error)
        self.failures.append((op.id, error))
        self.failed += 1
        return not halted

    def _run(self, op: Op) -> RingleaderError | None:
        try:
            inputs = self._inputs(op)
            if isinstance(inputs, RingleaderError):
                self._excuse(op, inputs)
                return inputs
            if not op.trivial:
                self._make_room(op)
            definition, attributes = find_op(op.name), _attributes(op)
            if definition.stateful:
                outputs = definition.kernel(self._scope, *inputs, **attributes)
            else:
                with self._cores or _UNLIMITED:
                    outputs = [compute(definition, inputs, attributes)]
            for index, device in enumerate(op.devices):
                self._store.put(op.id << OUTPUT_BITS | index, outputs[index], device)
        except Exception as error:
            return self._locate(op, error)
        return None

    def _make_room(self, op: Op) -> None:
        try:
            for index, size in enumerate(op.sizes[: len(op.devices)]):
                self._store.reserve(op.id << OUTPUT_BITS | index, size)
        except ResourceExhaustedError as error:
            self._excuse(op, self._locate(op, error))
            raise

    def _locate(self, op: Op, error: Exception) -> RingleaderError:
        task = self._scope.task
        return located(
            error, op.name, cpu_name(task, op.devices[0]) if op.devices else task, op.site
        )

    def _inputs(self, op: Op) -> list[Array] | RingleaderError:
        """Return an op's inputs, or the error that it inherits from one of them."""
        if op.HasField("error"):
            return encoding.decode_error(op.error)
        inputs, constants = [], 0
        for handle in op.inputs:
            if not handle:
                inputs.append(encoding.decode_tensor(op.constants[constants]))
                constants += 1
            elif error := self._store.error(handle):
                return error
            else:
                inputs.append(self._store.get(handle))
        return inputs

    def _excuse(self, op: Op, error: RingleaderError) -> None:
        definition = OPS.get(op.name)
        if definition and definition.excuse:
            # The op has failed already, and a second error would only hide the first.
            with contextlib.suppress(Exception):
                definition.excuse(self._scope, error, **_attributes(op))

    def _release(self, handles: Iterable[int]) -> None:
        for handle in handles:
            self._store.release(handle)


def _attributes(op: Op) -> dict[str, Any]:
    attributes = op.attributes
    return {name: encoding.decode_attribute(attributes[name]) for name in attributes}
