"""Devices. There are two, unless CUDA_VISIBLE_DEVICES lists another number of them."""

import os
import threading

from cupy.cuda import cublas, driver

# Devices on which a kernel has faulted. As in CUDA, every later wait on one fails.
faulted = set()

errorMemoryAllocation, _NOT_READY, _ILLEGAL_ADDRESS = 2, 600, 700


class CUDARuntimeError(RuntimeError):
    def __init__(self, message, status=None):
        super().__init__(message)
        self.status = status


class _Current(threading.local):
    device = 0


_current = _Current()


def getDeviceCount():
    if not (visible := os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")):
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(visible.split(","))


def getDevice():
    return _current.device


def setDevice(device):
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    _current.device = device
    driver.bind(device)


def getDeviceProperties(device):
    from cupy.cuda.memory import CAPACITY

    return {"name": b"Fake GPU", "totalGlobalMem": CAPACITY}


def check(device):
    if device in faulted:
        raise CUDARuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


def _status(device, is_done):
    return _ILLEGAL_ADDRESS if device in faulted else 0 if is_done else _NOT_READY


def eventQuery(pointer):
    from cupy.cuda.stream import _events

    return _status(_events[pointer]._device, _events[pointer].reached.is_set())


def streamQuery(pointer):
    from cupy.cuda.stream import ExternalStream

    queue = ExternalStream(pointer).queue
    return _status(queue.device, queue.idle)


class Device:
    compute_capability, cublas_handle = "90", cublas.HANDLE

    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)
        self._outer = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        outer = getDevice()
        setDevice(self.id)
        self._outer.append(outer)
        return self

    def __exit__(self, *exception):
        setDevice(self._outer.pop())

    def use(self):
        setDevice(self.id)
        return self

    def synchronize(self):
        from cupy.cuda.stream import synchronize_all

        synchronize_all(self.id)

    @property
    def mem_info(self):
        from cupy.cuda.memory import CAPACITY, used

        return CAPACITY - used[self.id], CAPACITY
