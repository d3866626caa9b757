"""What tests of GPUs share. All of it works on a real GPU and on the fake one."""

import contextlib
import functools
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


@functools.cache
def load_faulting_kernel():
    """Loading a kernel may wait for the GPU, so call this before any stream is held."""
    if getattr(cupy := cuda.cupy(), "IS_FAKE", False):
        return lambda: cupy.cuda.get_current_stream().launch_host_func(lambda _: 1 / 0, None)
    source = 'extern "C" __global__ void fault(long address) { *(int*)address = 1; }'
    (kernel := cupy.RawKernel(source, "fault")).compile()
    return lambda: kernel((1,), (1,), (8,))


def start_faulting_kernel():
    """Put a kernel on the current stream that leaves the GPU unusable for this whole process."""
    load_faulting_kernel()()


class Foreign:
    """A CUDA array of some other library, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
