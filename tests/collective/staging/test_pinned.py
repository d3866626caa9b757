import pytest

from ringleader.collective.staging.pinned import Pool

pytestmark = pytest.mark.gpu

MIB = 1 << 20


def test_memory_is_reused_once_nothing_views_it():
    pool = Pool()
    view = pool.allocate(MIB)[8:].view("f8")
    address = view.ctypes.data - 8
    assert (other := pool.allocate(MIB)).ctypes.data != address
    del view
    assert pool.allocate(MIB - 1).ctypes.data == address != other.ctypes.data


@pytest.mark.parametrize("size", [MIB, MIB + 1, 3 * MIB - 1])
def test_an_eighth_is_wasted_at_most(size):
    pool = Pool()
    assert len(pool.allocate(size)) == size
    assert size <= pool.idle_bytes <= size * 9 / 8


def test_what_it_keeps_is_bounded_and_recent():
    pool = Pool(max_idle_bytes=5 * MIB)
    for mebibytes in (1, 2, 3, 6):
        pool.allocate(mebibytes * MIB)
    assert pool.idle_bytes == (2 + 3) * MIB


def test_running_out_frees_what_it_keeps_and_is_a_memory_error(cupy):
    if not getattr(cupy, "IS_FAKE", False):
        pytest.skip("it would pin all of the host's memory")
    pool = Pool()
    pool.allocate(MIB)
    with pytest.raises(MemoryError, match="cannot pin"):
        pool.allocate(2 * cupy.cuda.memory.PINNED_CAPACITY)
    assert pool.idle_bytes == 0
