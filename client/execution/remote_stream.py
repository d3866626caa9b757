"""The client's end of one `Execute` call: an ordered stream of ops to one worker.

Any thread may queue; the event loop sends. A batch leaves as soon as the stream is free, so
batches grow by themselves when ops come faster than messages can go.

An op that reads another stream's output is held here until that is done. The worker therefore
never waits for a tensor, and cannot be left waiting for one that will not come.
"""

import asyncio
import collections
import concurrent.futures
import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

from ringleader.client.execution.holdings import Holdings
from ringleader.client.execution.operation import Generation, Operation
from ringleader.cluster.rpc import channels, loop
from ringleader.core import encoding
from ringleader.core.dtypes import Array
from ringleader.core.errors import RingleaderError
from ringleader.core.process import locks
from ringleader.proto.worker_pb2 import Batch, Progress
from ringleader.runtime.execution import located

_MAX_BATCH_ENTRIES = 2048
_MAX_BATCH_WORDS = 1 << 16
_MAX_BATCH_CONSTANT_BYTES = 1 << 20


class RemoteStream:
    """A `Stream` to a worker. `start` is called with it once, on the loop, when it has work."""

    def __init__(self, start: Callable[["RemoteStream"], None], holdings: Holdings) -> None:
        self._holdings = holdings
        # In order: ops, handles to release, and the names of groups to close.
        self.outbox: collections.deque[Operation | int | str] = collections.deque()
        self._urgent: collections.deque[Callable[[Batch], object]] = collections.deque()
        self._sent: collections.deque[Operation] = collections.deque()
        self._failures: dict[int, RingleaderError] = {}
        self._shapes: dict[int, list[tuple[int, ...]]] = {}
        self._reads: dict[int, concurrent.futures.Future[Array | None]] = {}
        self._start: Callable[[RemoteStream], None] | None = start
        self._lost: RingleaderError | None = None
        self._work = asyncio.Event()
        self._woken = False

    @property
    def idle(self) -> bool:
        """Whether no op is queued or running."""
        return not self._sent and not any(isinstance(e, Operation) for e in self.outbox.copy())

    def enqueue(self, operation: Operation) -> None:
        """See `Stream.enqueue`."""
        if not operation.queued:
            operation.queued = True
            self.outbox.append(operation)
        if not self._woken:
            self.wake()

    def halt(self, generation: Generation) -> None:
        """See `Stream.halt`."""
        assert generation.error is not None
        error = encoding.encode_error(generation.error)
        self._send_urgently(
            lambda batch: batch.halts.add(generation=generation.number, error=error)
        )

    def abort_group(self, group: str, error: RingleaderError) -> None:
        """Break a group now, however many ops are queued."""
        self._send_urgently(
            lambda batch: batch.aborts.add(group=group, error=encoding.encode_error(error))
        )

    def read(self, handle: int, owner: object) -> concurrent.futures.Future[Array | None]:
        """Ask for a small tensor as soon as it exists. None means that it will not come."""
        future: concurrent.futures.Future[Array | None] = locks.Future()
        future.add_done_callback(lambda _: owner)  # Keeps the handle alive until the reply.
        shared = self._reads.setdefault(handle, future)
        self._send_urgently(lambda batch: None if shared.done() else batch.reads.append(handle))
        return shared

    def wake(self, _: object = None) -> None:
        """Have the loop look at what is queued."""
        if not self._woken:
            try:
                self._woken = True
                loop.call_soon(self._on_wake)
            except BaseException:
                self._woken = False
                raise

    def flush(self) -> None:
        """Send what was queued without a `wake`."""
        if self.outbox or self._urgent:
            self._on_wake()

    async def run(self, call: Any, connection: str) -> None:
        """Send and receive until the call ends."""
        sending = loop.spawn(self._send(call, connection))
        try:
            async for progress in call:
                self._on_progress(progress)
        finally:
            sending.cancel()

    def lose(self, error: RingleaderError) -> None:
        """Fail every op, now and from now on. A broken stream is never replayed."""
        self._lost, self._woken = error, False
        failed = list(self._sent)
        self._sent.clear()
        self._urgent.clear()
        while self.outbox:
            if isinstance(entry := self.outbox.popleft(), Operation):
                failed.append(entry)
        self._set_errors(failed)
        # The ops of a loop share one error, so that reading any of them counts as reading it.
        locate = functools.cache(functools.partial(located, error))
        for op in failed:
            op.error = op.error or locate(op.name, op.device, op.site)
        _finish(failed)
        while self._reads:
            self._reads.popitem()[1].set_result(None)

    def _send_urgently(self, add_to: Callable[[Batch], object]) -> None:
        self._urgent.append(add_to)
        self.wake()

    def _on_wake(self) -> None:
        if self._lost:
            self.lose(self._lost)
            return
        if self._start:
            start, self._start = self._start, None
            start(self)
        self._work.set()

    async def _send(self, call: Any, connection: str) -> None:
        batch = Batch(connection=connection)
        # If a write fails, the reader learns why.
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while await self._work.wait():
                self._work.clear()
                self._woken = False
                if self._fill(batch):
                    await call.write(batch)
                    batch = Batch()

    def _fill(self, batch: Batch) -> bool:
        """Move what can go into `batch`, and return whether there was anything."""
        outbox, program, taken = self.outbox, _Program(batch), 0
        while outbox and taken < _MAX_BATCH_ENTRIES and program.has_room:
            entry = outbox[0]
            if isinstance(entry, int):
                program.words += (0, entry)
            elif isinstance(entry, str):
                batch.closed_groups.append(entry)
                program.has_room = False
            elif (entry.blockers or entry.follows) and entry.is_held(self.wake):
                break
            else:
                program.add(entry)
                self._sent.append(entry)
            outbox.popleft()
            taken += 1
        batch.program.extend(program.words)
        if taken and self.outbox:
            self._work.set()
        while self._urgent:
            self._urgent.popleft()(batch)
            taken += 1
        return taken > 0

    def _on_progress(self, progress: Progress) -> None:
        for failure in progress.failures:
            error = self._holdings.explain(encoding.decode_error(failure.error))
            self._failures.update(dict.fromkeys(failure.ops, error))
        for outputs in progress.outputs:
            self._shapes[outputs.op] = [tuple(layout.shape) for layout in outputs.layouts]
        ended = [self._sent.popleft() for _ in range(progress.finished)]
        if self._failures or self._shapes:
            for operation in ended:
                operation.shapes = self._shapes.pop(operation.id, ())
            self._set_errors(ended)
        _finish(ended)
        for handle, value in progress.values.items():
            if future := self._reads.pop(handle, None):
                future.set_result(encoding.decode_tensor(value) if value.dtype else None)

    def _set_errors(self, operations: list[Operation]) -> None:
        """A dropped op comes back with a copy of the error that caused it: give it the original."""
        first: dict[Generation, RingleaderError] = {}
        for op in operations:
            if error := self._failures.pop(op.id, None):
                causes = (op.inherited_error(), op.generation.error, first.get(op.generation))
                echo = encoding.encode_error(error)
                originals = (c for c in causes if c and encoding.encode_error(c) == echo)
                op.error = next(originals, error)
                first.setdefault(op.generation, op.error)


class _Program:
    """Writes ops into a batch. proto/worker.proto gives the format."""

    def __init__(self, batch: Batch) -> None:
        self.words: list[int] = []
        self.has_room = True
        self._batch = batch
        self._bytes = 0
        self._forms: dict[tuple[Any, ...], int] = {}

    def add(self, operation: Operation) -> None:
        waited = operation.blockers or operation.follows
        error = operation.inherited_error() if waited else operation.generation.error
        key = (id(operation.template), operation.generation, error, *operation.constants)
        if (form := self._forms.get(key)) is None:
            form = self._forms[key] = self._add_form(operation, error)
        self.words += (form, operation.id, len(operation.inputs), *operation.inputs)
        if len(self.words) > _MAX_BATCH_WORDS:
            self.has_room = False

    def _add_form(self, operation: Operation, error: RingleaderError | None) -> int:
        assert operation.scheduler is not None and operation.template is not None
        message = self._batch.ops.add()
        message.MergeFrom(operation.template)
        message.generation = operation.generation.number
        message.independent = not operation.scheduler.asynchronous
        if error:
            message.error.CopyFrom(encoding.encode_error(error))
        for constant in operation.constants:
            message.constants.append(constant.encoded)
            self._bytes += constant.array.nbytes
        self.has_room = self._bytes < _MAX_BATCH_CONSTANT_BYTES
        return len(self._forms) + 1


def _finish(operations: list[Operation]) -> None:
    for scheduler, own in itertools.groupby(operations, lambda operation: operation.scheduler):
        assert scheduler is not None
        scheduler.finish(list(own))
