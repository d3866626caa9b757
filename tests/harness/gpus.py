"""What tests of GPUs share. All of it works on a real GPU and on the fake one."""

import contextlib
import threading

import pytest

from ringleader.core import cuda
from tests.harness.waiting import PATIENCE


def need_two_gpus():
    if cuda.count() < 2:
        pytest.skip("it needs two GPUs")


@contextlib.contextmanager
def held(stream):
    """Keep a stream from running what is put on it during the block, as a long kernel would."""
    release = threading.Event()
    stream.launch_host_func(release.wait, PATIENCE)
    try:
        yield
    finally:
        release.set()


class Foreign:
    """A CUDA array of some other library, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
