"""The part of `torch.cuda` that is about devices, streams and events."""

import contextlib
import ctypes
import functools
import threading

import cupy
import torch

_events = [None]
_guard = None


def _index(device):
    if not isinstance(device, int | None):
        device = torch.device(device).index
    return cupy.cuda.runtime.getDevice() if device is None else device


class Device(cupy.cuda.Device):
    def __init__(self, device):
        super().__init__(_index(device))


class _Chosen(threading.local):
    """torch puts off going back to a GPU that has no context, and until then ignores CUDA's
    current one. Here it always does so, once the program has chosen.
    """

    index = None


_chosen = _Chosen()


def _current_device():
    return cupy.cuda.runtime.getDevice() if _chosen.index is None else _chosen.index


def _set_device(device):
    cupy.cuda.runtime.setDevice(index := _index(device))
    _chosen.index = index


@contextlib.contextmanager
def _choosing(device):
    with Device(device) as on:
        outer, _chosen.index = _chosen.index, on.id
        try:
            yield
        finally:
            _chosen.index = outer


class Event:
    def __init__(self, **options):
        self.event = None

    def record(self, stream=None):
        stream = stream or current_stream()
        with Device(stream.device):
            self.event = stream.own.record()

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    def synchronize(self):
        if self.event:
            self.event.synchronize()


class Stream:
    def __init__(self, device=None, priority=0, pointer=None):
        with Device(device) as on:
            self.device, self.device_index = torch.device("cuda", on.id), on.id
            if pointer is None:
                _all_streams.append(cupy.cuda.Stream(non_blocking=True))
                pointer = _all_streams[-1].ptr
        self.cuda_stream, self.own = pointer, cupy.cuda.ExternalStream(pointer)

    def __eq__(self, other):
        return (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self):
        return self.cuda_stream

    def record_event(self, event=None):
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event):
        if event.event:
            with Device(self.device):
                self.own.wait_event(event.event)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def synchronize(self):
        with Device(self.device):
            self.own.synchronize()


# As in torch, a stream lasts as long as the process.
_all_streams = []


def current_stream(device=None):
    return Stream(device, pointer=_guard.streams_of_thread()[_index(device)])


def _set_stream(stream):
    _set_device(stream.device_index)
    _guard.streams_of_thread()[stream.device_index] = stream.cuda_stream


@contextlib.contextmanager
def _using(stream):
    streams, index = _guard.streams_of_thread(), stream.device_index
    outer, streams[index] = streams[index], stream.cuda_stream
    try:
        with _choosing(index):
            yield
    finally:
        streams[index] = outer


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def _pool_stream(device):
    return Stream(device).cuda_stream


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
def _record_event(device, pointer):
    _events.append(event := Stream(device, pointer=pointer).record_event())
    return _events.index(event)


@ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
def _wait_event(device, pointer, event):
    Stream(device, pointer=pointer).wait_event(_events[event])


class _Current:
    """As in CUDA, a thread has one current device for all libraries."""

    @property
    def device(self):
        return _guard.device_of_thread()[0]

    @device.setter
    def device(self, index):
        _guard.device_of_thread()[0] = index


def install(library):
    global _guard
    runtime, _guard = cupy.cuda.runtime, library
    _guard.streams_of_thread.restype = ctypes.POINTER(ctypes.c_int64)
    _guard.device_of_thread.restype = ctypes.POINTER(ctypes.c_int8)
    runtime._current = _Current()
    _guard.install(runtime.getDeviceCount(), _pool_stream, _record_event, _wait_event)
    torch.backends.cuda.is_built = lambda: True
    torch.distributed.Logger.set_runtime_stats_and_log = lambda self: None  # It needs CUDA's timer.
    vars(torch.cuda).update(
        _lazy_init=lambda: None,
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        manual_seed_all=lambda seed: None,
        get_device_capability=lambda device=None: (9, 0),
        device_count=runtime.getDeviceCount,
        current_device=_current_device,
        set_device=_set_device,
        device=_choosing,
        synchronize=lambda device=None: Device(device).synchronize(),
        Event=Event,
        Stream=Stream,
        ExternalStream=lambda pointer, device=None: Stream(device, pointer=pointer),
        default_stream=functools.partial(Stream, pointer=0),
        current_stream=current_stream,
        set_stream=_set_stream,
        stream=_using,
    )
