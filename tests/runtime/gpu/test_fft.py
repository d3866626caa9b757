import threading

import numpy as np
import pytest

from ringleader.core.ops import OPS
from ringleader.runtime import gpu
from ringleader.runtime.gpu import fft

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])]


@pytest.fixture(autouse=True)
def plans(cupy):
    (cache := cupy.fft.config.get_plan_cache()).clear()
    yield cache
    cache.clear()


def transform(name):
    """A large prime length needs a work area."""
    options = {"n": 65537, "axis": 0, "norm": "backward"}
    gpu.evaluate(OPS[f"fft.{name}"], [np.ones(65537)], options, 0)


def test_large_work_areas_are_not_kept(name, plans, monkeypatch):
    transform(name)
    monkeypatch.setattr(fft, "MAX_CACHED_BYTES", plans.get_curr_memsize() - 1)
    transform(name)
    assert plans.get_curr_memsize() == 0


def test_a_plan_that_the_program_may_be_using_is_waited_for(name, cupy):
    transform(name)
    finished = []
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.launch_host_func(lambda _: threading.Event().wait(0.05) or finished.append(True), None)
    transform(name)
    assert finished
