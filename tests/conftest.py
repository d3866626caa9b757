import gc
import os
import threading

import numpy as np
import psutil
import pytest

import ringleader as rl
from ringleader.client.tensor import apply
from ringleader.core.ops import OPS, define

pytest.register_assert_rewrite("tests.harness")

from tests.harness.waiting import PATIENCE, eventually  # noqa: E402

for _name in list(os.environ):
    if _name.startswith(("RINGLEADER_", "SLURM_", "OMPI_", "PMI_", "TF_CONFIG", "WORLD_SIZE")):
        del os.environ[_name]


@pytest.fixture(autouse=True, scope="module")
def nothing_is_left_behind():
    yield
    gc.collect()
    assert not psutil.Process().children(recursive=True)

    # The event loop, its resolver and gRPC's poller last as long as the process.
    def extra_threads():
        names = [thread.name for thread in threading.enumerate()]
        return [name for name in names if name.startswith(("ringleader-", "ThreadPool"))]

    eventually(lambda: not extra_threads(), f"threads {extra_threads()} to end")


@pytest.fixture(scope="module")
def cluster():
    """Three worker processes with two devices each. Tests that share it must not kill them."""
    with rl.LocalCluster(3, cpus_per_task=2) as shared:
        yield shared


@pytest.fixture
def ctx(cluster):
    with rl.connect(cluster) as context:
        yield context


class Gate:
    """An op that runs until the test opens it. Only workers in this process have it."""

    def __init__(self):
        self._entered, self._opened = threading.Semaphore(0), threading.Event()
        self.op = define("gate", self._kernel, lambda x: x)

    def _kernel(self, x):
        self._entered.release()
        assert self._opened.wait(PATIENCE)
        if self._error:
            raise self._error
        return x

    def block(self, device):
        """Start the op on a device, and return its output once it is running."""
        # Large enough that a local op is not run on the calling thread.
        shape = 100_000 if "localhost" in device else 1
        output = apply(self.op, np.ones(shape), device=device)
        assert self._entered.acquire(timeout=PATIENCE)
        return output

    def open(self, error=None):
        self._error = error
        self._opened.set()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()
    del OPS["gate"]
