"""Runs one stream of a client's ops, in order, on a thread of its own unless they are trivial.

The runner alone decides whether an op started or was dropped, so a client never has to guess.
"""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable

import numpy as np

from ringleader.core import encoding
from ringleader.core.device_name import cpu_name
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    NotFoundError,
    ResourceExhaustedError,
    RingleaderError,
)
from ringleader.proto.worker_pb2 import Batch, Op, Progress
from ringleader.runtime.batches import Form, Instruction, read_program
from ringleader.runtime.execution import compute, evaluate, located
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.memory import OUTPUT_BITS, TensorStore
from ringleader.runtime.sizes import of_outputs

MAX_QUEUED_OPS = 1 << 20
MAX_QUEUED_BYTES = 2 << 30
_MAX_TRIVIAL_OPS = 8


class OpRunner:
    """`notify` is called after each op, with True if a client may be waiting for the news.

    `cores`, if there is a limit, is held while a kernel computes.
    """

    def __init__(
        self,
        store: TensorStore,
        context: KernelContext,
        cores: threading.Semaphore | None,
        notify: Callable[[bool], None],
    ) -> None:
        # An op's failure is appended before the op is counted as finished.
        self.failures: collections.deque[tuple[int, RingleaderError]] = collections.deque()
        # So are a dynamic op's outputs.
        self.outputs: collections.deque[Progress.Outputs] = collections.deque()
        self.finished = self.failed = 0
        self.current: Op | None = None
        self._accepted = self._bytes_queued = self._bytes_run = 0
        self._store = store
        self._context = context
        self._cores = cores
        self._notify = notify
        context.store, context.cores, context.interruption = store, cores, self._interruption
        self._halts: dict[int, RingleaderError] = {}
        self._generation = 0
        self._stopped: RingleaderError | None = None
        self._batches: queue.SimpleQueue[tuple[list[Instruction], list[str], int] | None] = (
            queue.SimpleQueue()
        )
        self._thread = threading.Thread(target=self._work, name="ringleader-ops", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        """The number of ops that are queued or running."""
        return 0 if self._stopped else self._accepted - self.finished

    def accept(self, batch: Batch) -> None:
        """Act on a batch's urgent parts, and queue the rest."""
        for halt in batch.halts:
            self._halts.setdefault(halt.generation, encoding.decode_error(halt.error))
        for abort in batch.aborts:
            self._context.groups.abort(abort.group, encoding.decode_error(abort.error))
        program, count = read_program(batch)
        queued_bytes = self._bytes_queued - self._bytes_run
        if self.backlog + count > MAX_QUEUED_OPS or queued_bytes > MAX_QUEUED_BYTES:
            raise ResourceExhaustedError(
                f"an executor may have at most {MAX_QUEUED_OPS:,} ops or "
                f"{MAX_QUEUED_BYTES >> 30} GiB queued on a worker: lower its max_in_flight"
            )
        self._accepted += count
        if count <= _MAX_TRIVIAL_OPS and self._is_trivial(batch):
            with np.errstate(all="ignore"):
                self._run_program(program)
        elif program or batch.closed_groups:
            size = batch.ByteSize()
            self._bytes_queued += size
            self._batches.put((program, list(batch.closed_groups), size))

    def stop(self, reason: RingleaderError) -> None:
        """Drop what has not started, and end any collective or loop that has."""
        self._stopped = reason
        self._context.groups.abort(None, reason)
        self._batches.put(None)

    def join(self, timeout: float) -> bool:
        """Wait for the thread after `stop`, and return whether it has ended."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _is_trivial(self, batch: Batch) -> bool:
        """Whether to run a batch at once, which saves a client that waits two thread switches."""
        if self._bytes_run < self._bytes_queued or batch.closed_groups or self._cores:
            return False
        return all(op.trivial for op in batch.ops)

    def _work(self) -> None:
        np.seterr(all="ignore")
        try:
            while entry := self._batches.get():
                self._run_program(entry[0])
                for group in entry[1]:
                    self._context.groups.close(group)
                self._bytes_run += entry[2]
                del entry  # Or an idle stream would keep its last batch alive.
        finally:
            self._context.groups.close_all()

    def _run_program(self, program: list[Instruction]) -> None:
        for instruction in program:
            if isinstance(instruction, int):
                self._store.release(instruction)
                continue
            if self._stopped:
                return
            self.current = instruction[0].message
            first_failure = self._step(*instruction)
            self.current = None
            self.finished += 1
            self._notify(first_failure or self.finished == self._accepted)

    def _step(self, form: Form, number: int, handles: list[int]) -> bool:
        """Run or drop one op, and return whether it is the first of its generation to fail."""
        if form.generation > self._generation:
            self._generation = form.generation
            for generation in [g for g in list(self._halts) if g < form.generation]:
                del self._halts[generation]
        halted = self._halts.get(form.generation) if self._halts else None
        error = halted or self._run(form, number, handles)
        if error is None:
            return False
        if not form.message.independent:
            self._halts.setdefault(form.generation, error)
        if halted:
            self._excuse(form, error)
        # A sync executor's failure is raised at the call, and its tensor keeps the old handle.
        restores = form.message.replaces and not form.message.independent
        if restores and handles and self._store.find(handles[0]) is not None:
            self._store.hand_over(handles[0], number << OUTPUT_BITS)
        else:
            for index in range(len(form.devices)):
                self._store.poison(number << OUTPUT_BITS | index, error)
        self.failures.append((number, error))
        self.failed += 1
        return not halted

    def _run(self, form: Form, number: int, handles: list[int]) -> RingleaderError | None:
        try:
            # Asked first, since `inputs` will hold the array too.
            in_place = form.donates and self._store.is_private(handles[0])
            inputs = form.error or self._inputs(form, handles)
            if isinstance(inputs, RingleaderError):
                self._excuse(form, inputs)
                return inputs
            if in_place and (kernel := form.definition.in_place):
                with self._cores or contextlib.nullcontext():
                    kernel(*inputs, **form.attributes)
                self._store.hand_over(handles[0], number << OUTPUT_BITS)
                return None
            if form.trivial and not self._cores:
                outputs = evaluate(form.definition, inputs, form.attributes)
            else:
                outputs = self._compute(form, number, inputs)
            for index, device in enumerate(form.devices):
                self._store.put(number << OUTPUT_BITS | index, outputs[index], device)
        except Exception as error:
            return self._locate(form, error)
        return None

    def _compute(self, form: Form, number: int, inputs: list[Array]) -> list[Array]:
        op, sizes, dynamic = form.definition, form.message.sizes[:], form.message.dynamic
        if dynamic and not op.takes_context:
            sizes = of_outputs(op, inputs, form.attributes, self._store.room)
        try:
            for index, size in enumerate(sizes[: len(form.devices)]):
                self._store.reserve(number << OUTPUT_BITS | index, size)
        except ResourceExhaustedError as error:
            self._excuse(form, self._locate(form, error))
            raise
        if op.takes_context:
            outputs: list[Array] = op.kernel(self._context, *inputs, **form.attributes)
        else:
            with self._cores or contextlib.nullcontext():
                outputs = compute(op, inputs, form.attributes)
        if dynamic:
            layouts = map(encoding.encode_layout, outputs)
            self.outputs.append(Progress.Outputs(op=number, layouts=layouts))
        return outputs

    def _interruption(self) -> RingleaderError | None:
        return self._stopped or self._halts.get(self._generation)

    def _locate(self, form: Form, error: Exception) -> RingleaderError:
        task = self._context.task
        device = cpu_name(task, form.devices[0]) if form.devices else task
        return located(error, form.message.name, device, form.message.site)

    def _inputs(self, form: Form, handles: list[int]) -> list[Array] | RingleaderError:
        """Return an op's inputs, or the error that it inherits from one of them."""
        inputs, constants = [], 0
        for handle in handles:
            if not handle:
                inputs.append(form.constants[constants])
                constants += 1
            elif (array := self._store.find(handle)) is not None:
                inputs.append(array)
            elif error := self._store.error(handle):
                return error
            else:
                raise NotFoundError(f"there is no tensor with handle {handle}")
        return inputs

    def _excuse(self, form: Form, error: RingleaderError) -> None:
        # The op has failed already, and a second error would only hide the first.
        with contextlib.suppress(Exception):
            if excuse := form.definition.excuse:
                excuse(self._context, error, **form.attributes)
