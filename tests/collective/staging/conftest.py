import numpy as np
import pytest


@pytest.fixture
def stream(cupy):
    """A stream of the test's own, which is current."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # Loading a kernel may wait for the GPU, so do that before any stream is held.
        cupy.asarray(np.zeros(1)).fill(1)
        stream.synchronize()
        yield stream
