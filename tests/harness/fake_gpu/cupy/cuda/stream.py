"""Streams and events. A stream has a thread for as long as it has work."""

import collections
import itertools
import threading
import time
import weakref

from cupy.cuda import runtime

# Long enough for the host to get ahead, if it does not wait.
_LATENCY_SECONDS = 0.0002

_pointers = itertools.count(16)
_queues, _events = weakref.WeakValueDictionary(), weakref.WeakValueDictionary()


class _Queue:
    def __init__(self, device):
        self.device, self.pointer = device, next(_pointers)
        self._lock, self._work = threading.Lock(), collections.deque()
        _queues[self.pointer] = self

    @property
    def idle(self):
        return not self._work

    def put(self, work):
        with self._lock:
            self._work.append(work)
            if len(self._work) == 1:
                threading.Thread(target=self._run, name="fake-stream", daemon=True).start()

    def mark(self):
        """Return an event that is set once the work so far is done."""
        reached = threading.Event()
        if self.idle:
            reached.set()
        else:
            self.put(reached.set)
        return reached

    def _run(self):
        time.sleep(_LATENCY_SECONDS)
        while True:
            try:
                self._work[0]()
            except Exception:
                runtime.faulted.add(self.device)
            with self._lock:
                self._work.popleft()
                if not self._work:
                    return


_null_queues = {device: _Queue(device) for device in range(8)}


class _Current(threading.local):
    def __init__(self):
        self.streams = collections.defaultdict(lambda: Stream.null)
        # Those of the open `with` blocks. As in CuPy, leaving one undoes an earlier `use`.
        self.entered = collections.defaultdict(lambda: [Stream.null])


_current = _Current()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._own = None if null else _Queue(runtime.getDevice())
        self.ptr, self.device_id = (0, -1) if null else (self._own.pointer, self._own.device)

    @classmethod
    def from_external(cls, obj):
        return ExternalStream(obj.__cuda_stream__()[1])

    def __cuda_stream__(self):
        return 0, self.ptr

    def __eq__(self, other):
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self):
        return self.ptr

    @property
    def queue(self):
        return self._own or _null_queues[runtime.getDevice()]

    @property
    def done(self):
        return self.queue.idle and self.queue.device not in runtime.faulted

    def use(self):
        if self.queue.device != runtime.getDevice():
            raise RuntimeError(f"This stream was not created on device {runtime.getDevice()}")
        _current.streams[runtime.getDevice()] = self
        return self

    def __enter__(self):
        _current.entered[runtime.getDevice()].append(self.use())
        return self

    def __exit__(self, *exception):
        (entered := _current.entered[runtime.getDevice()]).pop()
        entered[-1].use()

    def synchronize(self):
        self.queue.mark().wait()
        runtime.check(self.queue.device)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        if not event.reached.is_set():
            self.queue.put(event.reached.wait)

    def launch_host_func(self, callback, arg):
        self.queue.put(lambda: callback(arg))


Stream.null = Stream(null=True)


class ExternalStream(Stream):
    def __init__(self, ptr, device_id=-1):
        # DLPack calls the default stream 1.
        self._own, self.ptr, self.device_id = None if ptr < 2 else _queues[ptr], ptr, device_id


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.reached, self._device = threading.Event(), runtime.getDevice()
        self.reached.set()
        self.ptr = next(_pointers)
        _events[self.ptr] = self

    @property
    def done(self):
        """As in CuPy, a fault looks like work that never ends."""
        return runtime.eventQuery(self.ptr) == 0

    def record(self, stream=None):
        queue = (stream or get_current_stream()).queue
        if queue.device != self._device:
            raise runtime.CUDARuntimeError("cudaErrorInvalidResourceHandle")
        runtime.check(self._device)
        self.reached = queue.mark()

    def synchronize(self):
        self.reached.wait()
        runtime.check(self._device)


def get_current_stream(device_id=-1):
    return _current.streams[runtime.getDevice() if device_id < 0 else device_id]


def synchronize_all(device):
    if threading.current_thread().name == "fake-stream":
        raise runtime.CUDARuntimeError("cudaErrorNotPermitted: operation not permitted")
    for queue in [*_queues.values()]:
        if queue.device == device:
            queue.mark().wait()
    runtime.check(device)
