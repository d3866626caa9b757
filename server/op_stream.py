"""The worker's end of one `Execute` call: batches in, progress out."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable

import numpy as np

from ringleader.cluster.rpc import channels, loop
from ringleader.collective.health.recorder import RecordedOp
from ringleader.core import encoding
from ringleader.proto.worker_pb2 import Batch, Progress
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.op_runner import OpRunner

# A report costs as much as dozens of small ops, so a busy stream sends one only this often.
_REPORT_INTERVAL = 0.002
_MAX_VALUES_PER_REPORT = 64
_MAX_ENTRIES_PER_REPORT = 512


class OpStream:
    """Feeds an `OpRunner` and reports its progress. Use it on the event loop."""

    def __init__(
        self, kernel_context: KernelContext, client: str, record: Callable[[RecordedOp], None]
    ) -> None:
        self._store = kernel_context.store
        self._wanted: set[int] = set()
        self._reported = 0
        self._loop_thread = threading.get_ident()
        self._has_progress = asyncio.Event()
        self._report_due = False
        self.runner = OpRunner(kernel_context, self._notify, client, record)

    async def serve(self, batch: Batch, context: channels.Context) -> None:
        """Serve the call, whose first batch has been read, until the client ends it."""
        reporting = loop.spawn(self._report(context))
        try:
            while isinstance(batch, Batch):
                self._wanted.update(batch.reads)
                self.runner.accept(batch)
                if any(map(self._is_settled, batch.reads)):
                    self._has_progress.set()
                batch = await context.read()
        finally:
            reporting.cancel()

    def _notify(self, urgent: bool) -> None:
        if self._report_due and not urgent:
            return
        if threading.get_ident() == self._loop_thread:
            self._has_progress.set()
        elif urgent:
            loop.call_soon(self._has_progress.set)
        else:
            self._report_due = True
            loop.call_soon(self._report_later)

    def _report_later(self) -> None:
        asyncio.get_running_loop().call_later(_REPORT_INTERVAL, self._has_progress.set)

    async def _report(self, context: channels.Context) -> None:
        with contextlib.suppress(*channels.STREAM_ERRORS):
            while await self._has_progress.wait():
                self._has_progress.clear()
                self._report_due = False
                progress = self._progress()
                if progress.finished or progress.failures or progress.values or progress.outputs:
                    await context.write(progress)

    def _progress(self) -> Progress:
        # Counted first, so that no op is reported as finished ahead of its failure.
        finished = self.runner.finished
        failures, outputs = self.runner.failures, self.runner.outputs
        progress, last_error = Progress(), None
        while failures and len(progress.failures) < _MAX_ENTRIES_PER_REPORT:
            op, error = failures.popleft()
            if error is not last_error:
                progress.failures.add(error=encoding.encode_error(last_error := error))
            progress.failures[-1].ops.append(op)
        while outputs and len(progress.outputs) < _MAX_ENTRIES_PER_REPORT:
            progress.outputs.append(outputs.popleft())
        if not (failures or outputs):
            progress.finished, self._reported = finished - self._reported, finished

        ready = list(
            itertools.islice(filter(self._is_settled, self._wanted), _MAX_VALUES_PER_REPORT)
        )
        for handle in ready:
            self._wanted.remove(handle)
            value, array = progress.values[handle], self._store.find(handle)
            if isinstance(array, np.ndarray) and array.nbytes <= encoding.MAX_INLINE_BYTES:
                value.CopyFrom(encoding.encode_tensor(array))
        if failures or outputs or len(ready) == _MAX_VALUES_PER_REPORT:
            self._has_progress.set()
        return progress

    def _is_settled(self, handle: int) -> bool:
        return self._store.find(handle) is not None or self._store.error(handle) is not None
