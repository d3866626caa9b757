"""Every way into ringleader reads an input rightly, or refuses it."""

import array
import collections
import ctypes
import enum
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import ringleader as rl
import ringleader.array as xp
from ringleader.core.arrays import dlpack
from ringleader.errors import InvalidArgumentError
from tests.harness.arrays import assert_same
from tests.harness.dtypes import BFLOAT16
from tests.harness.groups import ranks_of

PRIME = 2**64 - 59
MASKED = np.ma.masked_less([1, 2], 2)


class Plain(np.ndarray):
    pass


class Metres(np.ndarray):
    unit = "m"


class Seconds(float):
    units = "s"


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "crimson"


class Wrapper:
    def __init__(self, array, **attributes):
        self._array = array
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return self._array


class Modular(Wrapper):
    def __array_ufunc__(self, *arguments, **options):
        return NotImplemented


class Hollow:
    """Exports a null pointer."""

    def __dlpack__(self, **options):
        capsule = np.ones(3).__dlpack__()
        ctypes.c_void_p.from_address(dlpack._pointer_of(capsule, b"dltensor")).value = None
        return capsule


def tagged():
    array = np.ones(2).view(Plain)
    array.scale = 1000
    return array


RIGHT = [
    ([PRIME, 3], np.array([PRIME, 3], "u8")),
    (([PRIME], (True,)), np.array([[PRIME], [1]], "u8")),
    ([np.uint64(2**62 + 1), np.int64(-3)], np.array([2**62 + 1, -3], "i8")),
    ([np.array([PRIME], "u8"), np.array([3])], np.array([[PRIME], [3]], "u8")),
    (range(2**63 - 1, 2**63 + 1), np.array([2**63 - 1, 2**63], "u8")),
    ([2**60, 0.5, np.inf], np.array([2.0**60, 0.5, np.inf])),
    ([BFLOAT16.type(1), 257], np.array([1.0, 257.0])),
    ([Colour.RED], np.array(["crimson"])),
    (collections.namedtuple("Pair", "index mask")(1, 2), np.array([1, 2])),
    (array.array("i", [1, 2]), np.array([1, 2], "i4")),
    (np.ones(2).view(Plain), np.ones(2)),
    (np.ones(2).view(np.memmap), np.ones(2)),
    (np.eye(2).view(np.matrix), np.eye(2)),
    ([Wrapper(np.ones(2))], np.ones((1, 2))),
    (pd.Series([2**60 + 1, 2], dtype="Int64"), np.array([2**60 + 1, 2])),
    (pd.DataFrame([[1, 0.5]]), np.array([[1, 0.5]])),
]
REFUSED = [
    ([PRIME, -1], "no integer dtype holds both -1 and"),
    (2**64, "no integer dtype"),
    ([2**53 + 1, 0.5], "9007199254740993 would be rounded"),
    ([np.array([2**53 + 1]), [1j]], "would be rounded"),
    ([2**70 + 1, 0.5], "would be rounded"),
    ([Decimal("0.1")], "Decimal"),
    (Fraction(1, 3), "Fraction"),
    ([1, "a"], "numbers and strings"),
    (["a\0"], "NUL"),
    ([1.0, None], "None"),
    ([np.timedelta64(1, "s"), 5], "numbers and timedeltas"),
    ([np.datetime64("9999"), np.datetime64(1, "ns")], "use one unit"),
    ({1, 2}, "not a sequence"),
    (iter([1]), "not a sequence"),
    ([collections.UserDict({0: 1})], "keys"),
    (MASKED, "mask"),
    ([(MASKED,)], "mask"),
    (collections.deque([1, np.ma.masked]), "mask"),
    (Wrapper(MASKED), "mask"),
    ([np.ones(2).view(Metres)], "unit"),
    ([Seconds(1)], "units"),
    (tagged(), "attribute 'scale'"),
    (Wrapper(np.ones(2), coords={"x": [5, 6]}), "coordinates"),
    (Wrapper(np.ones(2), null_count=1), "missing values"),
    (Modular(np.ones(2)), "arithmetic"),
    (scipy.sparse.eye_array(2), "toarray"),
    (Hollow(), "no memory"),
    (pd.Series([1, 2], index=["b", "a"]), "row labels"),
    ([pd.Series([1, 2], index=[1, 0])], "row labels"),
    (pd.DataFrame([[2**60 + 1, 0.5]]), "would be rounded"),
    (pd.array([1, None]), "missing values"),
    (pd.Categorical([1, 2]), "categories"),
    (pd.date_range("2020", periods=2, tz="Asia/Tokyo"), "time zone"),
]


class Items:
    def __init__(self, items):
        self._items = items

    def __len__(self):
        return len(self._items)

    def __getitem__(self, index):
        return self._items[index]


@pytest.fixture(scope="module")
def group():
    with ranks_of(1) as ranks:
        yield ranks.groups[0]


@pytest.fixture(params=["collective", "message", "asarray", "checkpoint"])
def read(request, group, tmp_path):
    def through_checkpoint(x):
        # A checkpoint keeps these as they are, and reads any other sequence as an array.
        if isinstance(x, list | tuple | range | collections.deque | int):
            x = Items([x] if isinstance(x, int) else x)
        rl.Checkpoint(tmp_path).save(0, {"x": x})
        return np.asarray(rl.Checkpoint(tmp_path).restore()[1]["x"])

    return {
        "collective": group.broadcast,
        "message": lambda x: group.sendrecv(x, 0, 0),
        "asarray": lambda x: xp.asarray(x).numpy(),
        "checkpoint": through_checkpoint,
    }[request.param]


def test_what_an_array_can_hold_comes_through_exactly(read):
    for given, expected in RIGHT:
        assert_same(read(given), expected)


def test_what_it_cannot_is_refused(read):
    for given, reason in REFUSED:
        with pytest.raises(InvalidArgumentError, match=reason):
            read(given)


def test_dicts_objects_and_outputs_are_checked_too(group):
    metres = np.ones(1).view(Metres)
    for call in (
        lambda: group.all_reduce({"x": [metres]}),
        lambda: group.all_reduce({"x": np.ones(1)}, out={"x": metres}),
        lambda: group.all_reduce(np.ones(1), out=metres),
        lambda: group.recv(0, out=metres),
        lambda: group.broadcast_object({"x": [metres]}),
        lambda: group.send_object([Seconds(1)], 0),
        lambda: group.scatter_object(metres),
    ):
        with pytest.raises(InvalidArgumentError, match="would lose its unit"):
            call()


def test_a_remote_tensor_is_no_output(group, ctx):
    with pytest.raises(InvalidArgumentError, match="without a copy"):
        group.all_reduce(np.ones(1), out=xp.zeros(1, device="/task:0"))


def test_series_are_not_added_by_position():
    series = pd.Series({"a": 1, "b": 20})
    with ranks_of(2) as pair:
        for error in pair.errors(lambda g: g.all_reduce(series[:: 1 - 2 * g.rank])):
            assert isinstance(error, InvalidArgumentError) and "row labels" in str(error)


def test_only_asarray_takes_a_frame_as_a_matrix(group, tmp_path):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    assert xp.asarray(frame).numpy().tolist() == [[1, 0.5], [2, 1.5]]
    for call in (group.all_reduce, lambda x: rl.Checkpoint(tmp_path).save(0, {"x": x})):
        with pytest.raises(InvalidArgumentError, match="column names"):
            call(frame)


def test_a_dtype_allows_rounding_and_nothing_else():
    rounded = xp.asarray([2**70 + 1, Fraction(1, 3), Decimal("0.1")], dtype=xp.float64)
    assert rounded.numpy().tolist() == [2.0**70, 1 / 3, 0.1]
    for given in ([1, None], [MASKED], [1, "2"]):
        with pytest.raises(InvalidArgumentError):
            xp.asarray(given, dtype=xp.float64)


@pytest.mark.peers
def test_torch_tensors_give_their_values_or_are_refused(read):
    import torch
    from torch._subclasses import FakeTensorMode
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    for given, expected in [
        (AsyncCollectiveTensor(torch.arange(3.0)), np.array([0, 1, 2], "f4")),
        ([AsyncCollectiveTensor(torch.arange(3.0))[1:]], np.array([[1, 2]], "f4")),
        (torch.tensor([1 + 2j]).conj(), np.array([1 - 2j], "c8")),
        (torch.tensor([1 + 2j]).conj().imag, np.array([-2], "f4")),
        (torch.nn.Parameter(torch.ones(2), requires_grad=False), np.ones(2, "f4")),
        ([torch.ones(1, dtype=torch.bfloat16)], np.ones((1, 1), BFLOAT16)),
    ]:
        assert_same(read(given), expected)
    freed = torch.ones(8)[2:]
    freed.untyped_storage().resize_(0)
    for given, reason in [
        (torch.ones(2, device="meta"), "no memory"),
        (FakeTensorMode().from_tensor(torch.ones(2)), "no memory"),
        (freed, "no memory"),
        ([torch.ones(2).to_sparse()], "to_dense"),
    ]:
        with pytest.raises(InvalidArgumentError, match=reason):
            read(given)
