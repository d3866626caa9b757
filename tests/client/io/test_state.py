import collections
import enum
import json
import random
import typing

import numpy as np
import pytest

import ringleader as rl
from ringleader.client.io import state
from ringleader.core import dtypes
from ringleader.errors import InvalidArgumentError, NotFoundError
from tests.harness.arrays import assert_same
from tests.harness.dtypes import DTYPES


class Pair(typing.NamedTuple):
    index: object
    mask: object


@pytest.fixture
def saved(tmp_path):
    def round_trip(values, **options):
        rl.Checkpoint(tmp_path).save(0, values)
        return rl.Checkpoint(tmp_path).restore(**options)[1]

    return round_trip


def assert_alike(got, given):
    assert type(got) is type(given)
    if isinstance(given, dict):
        assert_alike([*got.items()], [*given.items()])
    elif isinstance(given, list | tuple):
        for pair in zip(got, given, strict=True):
            assert_alike(*pair)
    elif isinstance(given, np.ndarray):
        assert_same(got, given)
    else:
        assert got == given if type(given) is int else repr(got) == repr(given)


def test_values_come_back_as_they_went_in(saved):
    scalars = [None, True, -1, 2**64, -(10**5000), -0.0, np.nan, -np.inf, complex(np.nan, 1)]
    scalars += ["", "\0\ud800é", b"\0", np.str_(""), np.bytes_(b"a")]
    scalars += [dtypes.as_dtype(dtype).type(1) for dtype in DTYPES]
    values = {
        "scalars": scalars,
        "empty": [[], (), {}, np.zeros((0, 3)), np.array(2, "i1")],
        "keys": {1: 0, "1": np.ones(1), (1, ("a", None)): 2, None: 3, 0.5: 4, np.int8(7): 5},
        "a/b": np.zeros(1),
        "a": {"b": np.ones(2), "array": "x", "tuple": [1]},
        "kinds": collections.OrderedDict(z=Pair(np.ones(1), (1,)), a=collections.Counter("aab")),
        7: [np.ones(2), np.ones(3)],
    }
    assert_alike(saved(values), values)
    assert_alike(saved((values, [1])), (values, [1]))
    json.dumps(state.flatten(values).structure, allow_nan=False)


def test_a_class_that_is_not_at_hand_gives_way_to_a_plain_one(saved):
    hidden, colour = collections.namedtuple("Hidden", "a b"), enum.StrEnum("Colour", "red")
    got = saved([hidden(1, 2), collections.defaultdict(list, a=[1]), colour.red])
    assert (got[0].a, got[0].b) == (1, 2)
    assert_alike(got[1:], [{"a": [1]}, "red"])


@pytest.mark.parametrize("name", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_random_generators_go_on_where_they_were(saved, name):
    ours, theirs = (np.random.Generator(getattr(np.random, name)()) for _ in range(2))
    first, second = random.Random(), random.Random()
    ours.random(3, np.float32), first.gauss()
    got = saved({"numpy": ours.bit_generator.state, "python": first.getstate()})
    theirs.bit_generator.state = got["numpy"]
    second.setstate(got["python"])
    assert (ours.random(), first.gauss()) == (theirs.random(), second.gauss())


def test_names_choose_among_the_top_level_keys(saved):
    values = {"a": {"b": np.ones(1)}, 3: [1], "c": np.ones(2)}
    assert_alike(saved(values, names=[3, "a"]), {3: [1], "a": values["a"]})
    with pytest.raises(NotFoundError, match="in step 0, there is no 'b'"):
        saved(values, names="b")
    with pytest.raises(InvalidArgumentError, match="not a dict"):
        saved([1], names="b")


def test_what_cannot_come_back_is_refused_by_its_path(saved, tmp_path):
    (loop := []).append(loop)
    for value, reason in [
        ({"b": [{1}]}, "'a/b/0'.*set"),
        ([np.ma.masked_array([1], [True])], "'a/0'.*mask"),
        ([np.datetime64("2020")], "'a/0'.*datetime64"),
        ({frozenset(): 1}, "a key is"),
        (loop, "'a' holds itself"),
    ]:
        with pytest.raises(InvalidArgumentError, match=reason):
            saved({"a": value})
    assert not list(tmp_path.iterdir())


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_trains_on_from_its_state_dicts(saved, dtype):
    import torch

    def make():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        optimizer = torch.optim.AdamW(model.to(getattr(torch, dtype)).parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 2])

    def train(model, optimizer, scheduler):
        optimizer.zero_grad()
        model(torch.randn(4, 3, dtype=getattr(torch, dtype))).exp().sum().backward()
        optimizer.step()
        scheduler.step()
        return {name: t.tolist() for name, t in model.state_dict().items()}

    train(*(first := make()))
    *states, generator = saved([*(each.state_dict() for each in first), torch.get_rng_state()])
    expected = [train(*first), train(*first)]
    for each, own in zip(second := make(), states, strict=True):
        each.load_state_dict(own)
    torch.set_rng_state(generator)
    assert [train(*second), train(*second)] == expected
    assert states[0]._metadata == first[0].state_dict()._metadata


def test_other_sequences_do_not_become_arrays(saved):
    history = collections.deque([np.ones(2), np.zeros(2)], maxlen=5)
    found = saved([history, range(1, 2**70, 3), bytearray(b"a\0"), collections.UserList([1])])
    assert (type(found[0]), found[0].maxlen) == (collections.deque, 5)
    assert [each.tolist() for each in found[0]] == [[1, 1], [0, 0]]
    assert found[1:] == [range(1, 2**70, 3), b"a\0", [1]] and type(found[2]) is bytearray


@pytest.mark.peers
def test_a_torch_tensor_that_needs_a_gradient_is_saved(saved):
    import torch

    loss = torch.ones(2, requires_grad=True).sum()
    assert torch.equal(saved({"loss": loss})["loss"], torch.tensor(2.0))
