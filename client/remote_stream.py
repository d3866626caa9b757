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
import itertools
from collections.abc import Callable
from typing import Any

from ringleader.client.operation import Generation, Operation
from ringleader.cluster import loop, rpc
from ringleader.core import encoding, locks
from ringleader.core.dtypes import Array
from ringleader.core.errors import RingleaderError
from ringleader.proto.worker_pb2 import Batch, Progress

_MAX_SIZE = 2**64 - 1
_MAX_BATCH_ENTRIES = 2048
_MAX_BATCH_CONSTANT_BYTES = 1 << 20


class RemoteStream:
    """A `Stream` to a worker. `start` is called with it once, on the loop, when it has work."""

    def __init__(self, start: Callable[["RemoteStream"], None]) -> None:
        # In order: ops, handles to release, and the names of groups to close.
        self.outbox: collections.deque[Operation | int | str] = collections.deque()
        self._urgent: collections.deque[Callable[[Batch], object]] = collections.deque()
        self._sent: collections.deque[Operation] = collections.deque()
        self._failures: dict[int, RingleaderError] = {}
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
        self.wake()

    def halt(self, generation: Generation) -> None:
        """See `Stream.halt`."""
        assert generation.error is not None
        error = encoding.encode_error(generation.error)
        self._urge(lambda batch: batch.halts.add(generation=generation.number, error=error))

    def abort_group(self, group: str, error: RingleaderError) -> None:
        """Break a group now, however many ops are queued."""
        self._urge(lambda batch: batch.aborts.add(group=group, error=encoding.encode_error(error)))

    def read(self, handle: int, owner: object) -> concurrent.futures.Future[Array | None]:
        """Ask for a small tensor as soon as it exists. None means that it will not come."""
        future: concurrent.futures.Future[Array | None] = locks.Future()
        future.add_done_callback(lambda _: owner)  # The handle must not be released meanwhile.
        shared = self._reads.setdefault(handle, future)
        self._urge(lambda batch: None if shared.done() else batch.reads.append(handle))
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

    async def run(self, call: Any, session: str) -> None:
        """Carry the stream until the call ends."""
        sending = loop.spawn(self._send(call, session))
        try:
            async for progress in call:
                self._absorb(progress)
        finally:
            sending.cancel()

    def lose(self, error: RingleaderError) -> None:
        """Fail every op, now and from now on. A broken stream is never replayed."""
        self._lost, self._woken = error, False
        doomed = list(self._sent)
        self._sent.clear()
        self._urgent.clear()
        while self.outbox:
            if isinstance(entry := self.outbox.popleft(), Operation):
                doomed.append(entry)
        for operation in doomed:
            known = self._failures.pop(operation.id, None)
            operation.error = known or operation.locate(error)
        _finish(doomed)
        while self._reads:
            self._reads.popitem()[1].set_result(None)

    def _urge(self, add_to: Callable[[Batch], object]) -> None:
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

    async def _send(self, call: Any, session: str) -> None:
        batch = Batch(session=session)
        # If a write fails, the reader learns why.
        with contextlib.suppress(*rpc.STREAM_ERRORS):
            while await self._work.wait():
                self._work.clear()
                self._woken = False
                if self._fill(batch):
                    await call.write(batch)
                    batch = Batch()

    def _fill(self, batch: Batch) -> bool:
        """Move what can go into `batch`, and return whether there was anything."""
        taken, constant_bytes, releases = 0, 0, []
        while self.outbox and not batch.closed_groups:
            entry = self.outbox[0]
            if isinstance(entry, int):
                releases.append(entry)
            elif isinstance(entry, str):
                batch.closed_groups.append(entry)
            elif entry.is_held(self.wake):
                break
            else:
                constant_bytes += _encode(entry, releases, batch)
                releases = []
                self._sent.append(entry)
            self.outbox.popleft()
            taken += 1
            if taken >= _MAX_BATCH_ENTRIES or constant_bytes >= _MAX_BATCH_CONSTANT_BYTES:
                break
        batch.releases.extend(releases)
        if taken and self.outbox:
            self._work.set()
        while self._urgent:
            self._urgent.popleft()(batch)
            taken += 1
        return taken > 0

    def _absorb(self, progress: Progress) -> None:
        for failure in progress.failures:
            self._failures.update(dict.fromkeys(failure.ops, encoding.decode_error(failure.error)))
        ended = [self._sent.popleft() for _ in range(progress.finished)]
        if self._failures:
            for operation in ended:
                operation.error = self._failures.pop(operation.id, None)
        _finish(ended)
        for handle, value in progress.values.items():
            if future := self._reads.pop(handle, None):
                future.set_result(encoding.decode_tensor(value) if value.dtype else None)


def _encode(operation: Operation, releases: list[int], batch: Batch) -> int:
    """Add an op to a batch, and return the size of its constants."""
    assert operation.scheduler is not None
    message = batch.ops.add(
        id=operation.id,
        name=operation.name,
        inputs=[source if type(source) is int else 0 for source in operation.inputs],
        devices=operation.outputs,
        site=operation.site,
        generation=operation.generation.number,
        independent=not operation.scheduler.asynchronous,
        releases=releases,
        trivial=operation.trivial,
    )
    if operation.sizes:
        message.sizes.extend(min(size, _MAX_SIZE) for size in operation.sizes)
    for name, value in (operation.attributes or {}).items():
        message.attributes[name].CopyFrom(encoding.encode_attribute(value))
    if error := operation.inherited_error():
        message.error.CopyFrom(encoding.encode_error(error))
    size = 0
    for source in operation.inputs:
        if type(source) is not int:
            message.constants.append(source.encoded)
            size += source.spec.nbytes
    return size


def _finish(operations: list[Operation]) -> None:
    for scheduler, its_own in itertools.groupby(operations, lambda operation: operation.scheduler):
        assert scheduler is not None
        scheduler.finish(list(its_own))
