import numpy as np
import pytest

from ringleader.collective import arrays

FLOAT32 = np.dtype("f4")


def test_offered_memory_that_suits_is_used():
    offered = np.zeros(6, "f4")
    arrays.room((2, 3), FLOAT32, offered, np.zeros(6, "f4"))[...] = 1
    assert offered.all()


@pytest.mark.parametrize(
    "offered",
    [None, np.zeros(5, "f4"), np.zeros(6, "i4"), np.zeros(6, ">f4"), np.zeros(12, "f4")[::2]],
    ids=["none", "size", "dtype", "byte order", "strided"],
)
def test_memory_that_does_not_suit_is_left_alone(offered):
    room = arrays.room((2, 3), FLOAT32, offered)
    assert (room.shape, room.dtype, room.flags.owndata) == ((2, 3), FLOAT32, True)


def test_memory_that_overlaps_the_input_is_left_alone():
    whole = np.zeros(8, "f4")
    assert not np.shares_memory(arrays.room((6,), FLOAT32, whole[:6], whole[5:]), whole)
