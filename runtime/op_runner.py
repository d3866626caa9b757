"""Runs one stream of a client's ops, in order.

The event loop calls `accept`. It runs a few trivial ops itself if the runner's thread is idle, and
queues any other batch for that thread. A failure halts its generation: the later ops are dropped
with the same error. Only the runner decides which ops were dropped, so a client never has to guess.
"""

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable

import numpy as np

from ringleader.collective.health.recorder import RecordedOp, describe_error
from ringleader.core import cuda, encoding
from ringleader.core.device_name import FIRST_GPU, device_name, gpu_numbered
from ringleader.core.dtypes import Array
from ringleader.core.errors import NotFoundError, ResourceExhaustedError, RingleaderError
from ringleader.proto.worker_pb2 import Batch, Progress
from ringleader.runtime import placement
from ringleader.runtime.batches import DecodedOp, Instruction, read_program
from ringleader.runtime.execution import compute, computing, evaluate, located
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.store import OUTPUT_BITS

MAX_QUEUED_OPS = 1 << 20
MAX_QUEUED_BYTES = 2 << 30
_MAX_TRIVIAL_OPS = 8


class OpRunner:
    """`notify` is called after each op, with True if the client should hear at once.

    Each op that was not dropped is also given to `record`, under the name `client`.
    """

    def __init__(
        self,
        context: KernelContext,
        notify: Callable[[bool], None],
        client: str,
        record: Callable[[RecordedOp], None],
    ) -> None:
        # Both are appended to before `finished` counts the op, so reports never run ahead of them.
        self.failures: collections.deque[tuple[int, RingleaderError]] = collections.deque()
        self.outputs: collections.deque[Progress.Outputs] = collections.deque()
        self.finished = self.failed = 0
        self._current: tuple[DecodedOp, float] | None = None
        self._output_bytes = 0
        self._accepted = self._bytes_queued = self._bytes_run = 0
        self._context, self._store, self._cores = context, context.store, context.cores
        self._notify, self._client, self._record = notify, client, record
        context.interruption = lambda: self._stopped or self._halts.get(self._generation)
        self._halts: dict[int, RingleaderError] = {}
        self._generation = 0
        self._stopped: RingleaderError | None = None
        self._batches = queue.SimpleQueue[tuple[list[Instruction], list[str], int] | None]()
        self._thread = threading.Thread(target=self._work, name="ringleader-ops", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        """The number of ops that are queued or running."""
        return 0 if self._stopped else self._accepted - self.finished

    @property
    def running(self) -> RecordedOp | None:
        """The op that has begun and not ended."""
        if (current := self._current) is None:
            return None
        op, began = current
        return self._client, op.name, op.site, began, None, 0, ""

    def accept(self, batch: Batch) -> None:
        """Apply a batch's halts and aborts now, and run or queue its ops."""
        for halt in batch.halts:
            self._halts.setdefault(halt.generation, encoding.decode_error(halt.error))
        for abort in batch.aborts:
            self._context.groups.abort(abort.group, encoding.decode_error(abort.error))
        program, count = read_program(batch)
        queued_bytes = self._bytes_queued - self._bytes_run
        if self.pending + count > MAX_QUEUED_OPS or queued_bytes > MAX_QUEUED_BYTES:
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
        """Whether to run a batch at once, which saves two thread switches."""
        if self._bytes_run < self._bytes_queued or batch.closed_groups or self._cores:
            return False
        if self._store.uses_gpus:  # Any op's input may have to be copied from one.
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
            first_failure = self._run_or_drop(*instruction)
            self.finished += 1
            self._notify(first_failure or self.finished == self._accepted)

    def _run_or_drop(self, op: DecodedOp, number: int, handles: list[int]) -> bool:
        """Run or drop one op, and return whether it is the first of its generation to fail."""
        if op.generation > self._generation:
            self._generation = op.generation
            for generation in [g for g in list(self._halts) if g < op.generation]:
                del self._halts[generation]
        error = halted = self._halts.get(op.generation) if self._halts else None
        if not halted:
            began = time.monotonic()
            self._current, self._output_bytes = (op, began), 0
            error = self._run(op, number, handles)
            self._current = None
            why = "" if error is None else describe_error(error)
            size = self._output_bytes
            self._record((self._client, op.name, op.site, began, time.monotonic(), size, why))
        if error is None:
            return False
        if not op.message.independent:
            self._halts.setdefault(op.generation, error)
        if halted:
            self._skip(op, error)
        # A sync executor's failure is raised at the call, and its tensor keeps the old handle.
        restores = op.message.replaces and not op.message.independent
        if restores and handles and self._store.find(handles[0]) is not None:
            self._store.hand_over(handles[0], number << OUTPUT_BITS)
        else:
            for index in range(len(op.devices)):
                self._store.poison(number << OUTPUT_BITS | index, error)
        self.failures.append((number, error))
        self.failed += 1
        return not halted

    def _run(self, op: DecodedOp, number: int, handles: list[int]) -> RingleaderError | None:
        try:
            # Checked first, since `inputs` adds a reference to the array.
            in_place = op.donates and self._store.is_private(handles[0])
            inputs = op.error or self._inputs(op, handles)
            if isinstance(inputs, RingleaderError):
                self._skip(op, inputs)
                return inputs
            if in_place and op.definition.in_place and cuda.gpu_of(inputs[0]) == op.gpu:
                with self._cores or contextlib.nullcontext():
                    placement.evaluate_in_place(op.definition, inputs, op.attributes)
                self._store.hand_over(handles[0], number << OUTPUT_BITS)
                self._output_bytes = inputs[0].nbytes
                return None
            if op.trivial and not (self._cores or self._store.uses_gpus):
                outputs = evaluate(op.definition, inputs, op.attributes)
            elif self._makes_view(op, inputs) and handles[0]:
                (view,) = placement.evaluate(op.definition, inputs, op.attributes, op.gpu)
                place = op.devices[0], op.site, handles[0]
                self._output_bytes = self._store.put_view(number << OUTPUT_BITS, view, *place)
                return None
            else:
                outputs = self._compute(op, number, inputs)
            for index, device in enumerate(op.devices):
                handle = number << OUTPUT_BITS | index
                self._output_bytes += self._store.put(handle, outputs[index], device, op.site)
        except Exception as error:
            return self._locate(op, error)
        return None

    def _makes_view(self, op: DecodedOp, inputs: list[Array]) -> bool:
        if op.definition.is_view is None or op.message.dynamic:
            return False
        return placement.makes_view(op.definition, inputs, op.attributes, op.gpu)

    def _compute(self, op: DecodedOp, number: int, inputs: list[Array]) -> list[Array]:
        definition, sizes, dynamic = op.definition, op.message.sizes[:], op.message.dynamic
        if dynamic and not definition.takes_context:
            room = self._store.budget(op.gpu).room
            sizes = placement.output_sizes(definition, inputs, op.attributes, op.gpu, room)
        try:
            for index, (size, device) in enumerate(zip(sizes, op.devices, strict=False)):
                self._store.reserve(number << OUTPUT_BITS | index, size, device)
            if definition.takes_context and self._store.uses_gpus and not definition.stays_on_gpu:
                pairs = zip(sizes, op.devices, strict=False)
                bytes_for_gpus = sum(size for size, device in pairs if device >= FIRST_GPU)
                placement.check_host_room(self._store.budget(), inputs, bytes_for_gpus)
        except ResourceExhaustedError as error:
            self._skip(op, self._locate(op, error))
            raise
        if definition.takes_context:
            outputs: list[Array] = definition.kernel(self._context, *inputs, **op.attributes)
            if self._store.uses_gpus:
                outputs = placement.deliver(outputs, map(gpu_numbered, op.devices))
        elif self._store.uses_gpus or op.gpu is not None:
            with self._cores or contextlib.nullcontext(), computing():
                outputs = placement.evaluate(
                    definition, inputs, op.attributes, op.gpu, self._store.budget(), sum(sizes)
                )
        else:
            with self._cores or contextlib.nullcontext():
                outputs = compute(definition, inputs, op.attributes)
        if dynamic:
            layouts = map(encoding.encode_layout, outputs)
            self.outputs.append(Progress.Outputs(op=number, layouts=layouts))
        return outputs

    def _locate(self, op: DecodedOp, error: Exception) -> RingleaderError:
        task = self._context.task
        device = device_name(task, op.devices[0]) if op.devices else task
        return located(error, op.message.name, device, op.message.site)

    def _inputs(self, op: DecodedOp, handles: list[int]) -> list[Array] | RingleaderError:
        """Return an op's inputs, or the error that it inherits from one of them."""
        inputs, constants = [], 0
        for handle in handles:
            if not handle:
                inputs.append(op.constants[constants])
                constants += 1
            elif (array := self._store.find(handle)) is not None:
                inputs.append(array)
            elif error := self._store.error(handle):
                return error
            else:
                raise NotFoundError(f"there is no tensor with handle {handle}")
        return inputs

    def _skip(self, op: DecodedOp, error: RingleaderError) -> None:
        # The op has failed already, and a second error would only hide the first.
        with contextlib.suppress(Exception):
            if on_skip := op.definition.on_skip:
                on_skip(self._context, error, **op.attributes)
