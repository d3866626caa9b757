import numpy as np
import pytest

from ringleader.storage.arrays import slabs


@pytest.mark.parametrize("limit", [1, 24, 100, 10_000])
@pytest.mark.parametrize("shape", [(7,), (1, 30), (3, 4, 5), (2, 0, 3)])
def test_slabs_are_small_and_in_the_order_of_the_bytes(monkeypatch, shape, limit):
    monkeypatch.setattr(slabs, "SLAB_BYTES", limit)
    array, whole = np.arange(np.prod(shape)).reshape(shape), slabs.whole(shape)
    found = [array[slabs.within(whole, box)] for box in slabs.cut(array.itemsize, whole)]
    assert b"".join(slab.tobytes() for slab in found) == array.tobytes()
    assert all(0 < slab.nbytes <= max(limit, array.itemsize) for slab in found)
