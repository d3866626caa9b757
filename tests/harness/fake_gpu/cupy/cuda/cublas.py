"""cuBLAS's math mode. There is one handle for each thread."""

import threading

DISALLOW_REDUCED_PRECISION_REDUCTION = 16


class _Handle(threading.local):
    mode = 0


HANDLE = _Handle()


def getMathMode(handle):
    return handle.mode


def setMathMode(handle, mode):
    handle.mode = mode
