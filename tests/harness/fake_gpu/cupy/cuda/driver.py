"""Contexts. A thread has none until it chooses a device or allocates."""

import threading


class _Thread(threading.local):
    context = 0


_thread = _Thread()


def bind(device):
    _thread.context = device + 1


def ctxGetCurrent():
    return _thread.context
