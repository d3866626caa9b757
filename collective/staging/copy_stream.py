"""The stream on which one call copies to and from one GPU.

If calls shared one, an upload could be stuck behind a later call's wait for its kernels.
"""

import collections
import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from ringleader.core import cuda

_NOT_READY = 600  # cudaErrorNotReady.


class _Loan(NamedTuple):
    """A stream that a call has, and the memory that its copies may touch."""

    gpu: int
    thread: int
    stream: Any
    kept: list[Any]


_idle: collections.defaultdict[int, list[Any]] = collections.defaultdict(list)
# Of calls that failed while they still had copies queued. Later calls look at them again.
_draining: collections.deque[_Loan] = collections.deque()


class CopyStream:
    """Whatever is in `kept` outlives the copies, however the call ends."""

    def __init__(self, gpu: int) -> None:
        self.gpu, self._thread = gpu, threading.get_ident()
        self.kept: list[Any] = []
        # The streams on which the program uses the call's arrays.
        self.callers: set[Any] = set()
        self._api = cuda.cupy().cuda
        with contextlib.suppress(IndexError):
            for _ in range(len(_draining)):
                _take_back(_draining.popleft())
        try:
            self._stream = _idle[gpu].pop()
        except IndexError:
            with self.on_gpu():
                self._stream = self._api.Stream(non_blocking=True)
        loan = _Loan(gpu, self._thread, self._stream, self.kept)
        weakref.finalize(self, _take_back, loan).atexit = False

    @contextlib.contextmanager
    def current(self, caller: Any = None) -> Iterator[None]:
        """Send a block's CuPy calls to this stream, or to a `caller` on the same GPU."""
        with self.on_gpu(), cuda.on_stream(self._stream if caller is None else caller):
            yield

    def record(self) -> Any:
        """Return an event that follows the copies so far."""
        with self.on_gpu():
            return self._stream.record(self._api.Event(disable_timing=True))

    def has_happened(self, event: Any) -> bool:
        """Poll an event, and raise if the GPU has faulted. `Event.done` would just stay false."""
        with self.on_gpu():
            if (status := self._api.runtime.eventQuery(event.ptr)) not in (0, _NOT_READY):
                event.synchronize()
        return not status

    def follow_callers(self) -> None:
        """Have later copies wait for what is on the callers' streams now."""
        with self.on_gpu():
            for caller in self.callers:
                self._stream.wait_event(caller.record(self._api.Event(disable_timing=True)))

    def precede_callers(self) -> None:
        """Have later work on the callers' streams wait for the copies so far."""
        event = self.record()
        with self.on_gpu():
            for caller in self.callers:
                caller.wait_event(event)

    def on_gpu(self) -> Any:
        """Return a context manager that makes the stream's GPU current."""
        return _device(self.gpu, self._thread)


def _device(gpu: int, caller_thread: int) -> Any:
    return cuda.device(gpu, is_own_thread=threading.get_ident() != caller_thread)


def _take_back(loan: _Loan) -> None:
    # A GPU that has faulted runs no more copies.
    with contextlib.suppress(RuntimeError), _device(loan.gpu, loan.thread):
        status = cuda.cupy().cuda.runtime.streamQuery(loan.stream.ptr)
        if status == _NOT_READY:
            _draining.append(loan)
        elif not status:
            _idle[loan.gpu].append(loan.stream)
