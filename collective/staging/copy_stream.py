"""The stream on which one call copies to and from one GPU.

If calls shared one, an upload could be stuck behind a later call's wait for its kernels.
"""

import collections
import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from ringleader.core import cuda

_NOT_READY = 600  # cudaErrorNotReady.


class _Retired(NamedTuple):
    gpu: int
    stream: Any
    kept: list[Any]


_idle: collections.defaultdict[int, list[Any]] = collections.defaultdict(list)
# The streams of calls that failed while they still had copies queued.
_draining: collections.deque[_Retired] = collections.deque()


class CopyStream:
    """Whatever is in `kept` outlives the copies, however the call ends."""

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.kept: list[Any] = []
        # The streams on which the program uses the call's arrays.
        self.callers: set[Any] = set()
        self._api = cuda.cupy().cuda
        with contextlib.suppress(IndexError):
            for _ in range(len(_draining)):
                _retire(_draining.popleft())
        try:
            self.stream = _idle[gpu].pop()
        except IndexError:
            with self._api.Device(gpu):
                self.stream = self._api.Stream(non_blocking=True)
        weakref.finalize(self, _retire, _Retired(gpu, self.stream, self.kept)).atexit = False

    @contextlib.contextmanager
    def current(self, caller: Any = None) -> Iterator[None]:
        """Send a block's CuPy calls to this stream, or to a `caller` on the same GPU."""
        with self._api.Device(self.gpu), self.stream if caller is None else caller:
            yield

    def record(self) -> Any:
        """Return an event that follows the copies so far."""
        with self._api.Device(self.gpu):
            return self.stream.record(self._api.Event(disable_timing=True))

    def follow_callers(self) -> None:
        """Have later copies wait for what is on the callers' streams now."""
        with self._api.Device(self.gpu):
            for caller in self.callers:
                self.stream.wait_event(caller.record(self._api.Event(disable_timing=True)))

    def precede_callers(self) -> None:
        """Have later work on the callers' streams wait for the copies so far."""
        event = self.record()
        with self._api.Device(self.gpu):
            for caller in self.callers:
                caller.wait_event(event)


def has_happened(event: Any) -> bool:
    """Poll an event, and raise if the GPU has faulted. `Event.done` would just stay false."""
    if (status := cuda.cupy().cuda.runtime.eventQuery(event.ptr)) == _NOT_READY:
        return False
    if status:
        event.synchronize()
    return True


def _retire(retired: _Retired) -> None:
    status = cuda.cupy().cuda.runtime.streamQuery(retired.stream.ptr)
    if status == _NOT_READY:
        _draining.append(retired)
    elif not status:
        _idle[retired.gpu].append(retired.stream)
