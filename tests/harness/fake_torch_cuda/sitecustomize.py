"""CUDA tensors for a build of torch that has no CUDA, on the fake CuPy's devices and streams.

They are ordinary tensors with CUDA's device and dispatch key, so torch's own C++ treats them as it
would on a GPU: the dispatcher, futures, DDP's reducer, and the autograd engine with a thread for
each device. An op waits for the current stream, and then runs the CPU's kernel.

The `torch_cuda` fixture builds `cuda.cpp`, and has every rank start with this file.
"""

import atexit
import ctypes
import gc
import os

# Launchers have no use for torch, which is slow to import.
if "LOCAL_RANK" in os.environ:
    # Otherwise a rank spends a fifth of its time looking for garbage among torch's modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # First, since torch looks for CUDA only once, as it is imported.
    library = ctypes.CDLL(os.environ["FAKE_TORCH_CUDA"])

    import cuda_kernels
    import cuda_streams

    cuda_streams.install(library)
    cuda_kernels.install()
