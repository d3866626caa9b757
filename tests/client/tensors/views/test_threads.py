import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringleader.array as xp
from tests.harness.waiting import PATIENCE


@pytest.fixture
def pool():
    """Threads that take turns as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("home", ["/job:worker/task:0", "/job:localhost"])
@pytest.mark.parametrize("keeps_base", [False, True])
def test_threads_that_share_a_view_lose_no_write(ctx, pool, home, keeps_base):
    start = threading.Barrier(4, timeout=PATIENCE)

    def fill(view, row):
        start.wait()
        view[row] = row
        view[row][1:] += 1
        return view[row].numpy().tolist()

    for _ in range(30):
        base = xp.zeros((3, 4), device=home)
        view, base = base.T, base if keeps_base else None
        expected = [[row, row + 1, row + 1] for row in range(4)]
        assert list(pool.map(fill, [view] * 4, range(4))) == expected
        assert view.numpy().tolist() == expected
