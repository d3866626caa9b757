import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.dispatch.values import RemoteValue
from ringleader.client.tensors import printing
from tests.harness.numpy_calls import sample
from tests.harness.sharding import splits

OPTIONS = [{}, {"threshold": 5, "edgeitems": 2, "precision": 2}, {"threshold": 0, "linewidth": 30}]
VIEWS = [
    lambda x: x,
    lambda x: x[::-1].T[1:],
    lambda x: x[3, None, 1::2],
    lambda x: x.reshape(-1)[5:],
    lambda x: x.T.reshape(-1),
    lambda x: x[1, 2, ...],
    lambda x: x[:0],
    lambda x: np.broadcast_to(x[0], (9, *x.shape)),
    lambda x: np.diagonal(x, 1),
    lambda x: x.imag,
]


@pytest.fixture
def fetched(monkeypatch):
    """The number of elements in each fetch from a worker."""
    sizes, read = [], RemoteValue.read

    def counting(*args):
        sizes.append((array := read(*args)).size)
        return array

    monkeypatch.setattr(RemoteValue, "read", counting)
    return sizes


@pytest.mark.parametrize("options", OPTIONS)
def test_a_tensor_prints_as_its_array_does(home, options):
    rng = np.random.default_rng(0)
    arrays = [sample(rng, shape, "f", nan=0.1) for shape in [(), (0, 3), 1000, 1001, (7, 6, 30)]]
    arrays += [sample(rng, (40, 30), dtype) for dtype in "?qD"]
    with np.printoptions(**options):
        for array in [*arrays, np.array(""), np.array(["a", "bc"] * 600)]:
            t = xp.asarray(array, device=home)
            assert str(t) == f"{t}" == str(rl.Variable(t)) == str(array)
            assert repr(t).startswith(f"<Tensor {t._value.spec} on {t.device}:")
            assert repr(t).endswith(f"{array}>")
        t = xp.asarray(arrays[-1], device=home)
        for view in VIEWS:
            assert str(view(t)) == str(view(arrays[-1]))
        assert str(t[xp.asarray(2)]) == str(arrays[-1][2])
        assert str(t[t.real > 0][1:]) == str(arrays[-1][arrays[-1].real > 0][1:])


def test_only_what_is_shown_is_copied_or_fetched(ctx, fetched):
    row = xp.arange(1_000_000, device="/task:0")
    terabytes = xp.broadcast_to(row, (1_000_000, 1_000_000)).T[1:]
    assert str(terabytes) == str(np.broadcast_to(np.arange(1_000_000), (10**6, 10**6)).T[1:])
    assert str(row) == str(np.arange(1_000_000)) and fetched == [36, 6]


def test_a_sharded_tensor_fetches_only_what_is_shown(ctx, fetched):
    sharded, array = rl.ShardedDevice(ctx.tasks), np.arange(2000.0).reshape(50, 40)
    for t in splits(sharded, array):
        fetched.clear()
        assert str(t) == str(array) and sum(fetched) == 36
        assert repr(t).endswith(f"{array}>") and str(rl.Variable(t)) == str(array)
        assert str(t[t > 5]) == str(array[array > 5]) and str(t.T) == str(array.T)


def test_a_parallel_tensor_shows_each_component(ctx):
    parallel = rl.ParallelDevice(ctx.tasks[:2])
    text = str(parallel.pack([np.arange(2), np.arange(5000)]))
    assert "CPU:0: [0 1]; int64[5000] on" in text and "4998 4999]" in text
    assert "[1 1]" in repr(parallel.pack([np.zeros((), int), np.ones(2, int)]))


def test_a_failure_is_shown_and_is_still_raised(cluster):
    with pytest.raises(np.linalg.LinAlgError), rl.connect(cluster):
        sound = xp.arange(5000, device="/task:0")
        sound.numpy()
        failed = xp.linalg.inv(xp.zeros((40, 40), device="/task:0"))
        assert "failed with LinearAlgebraError" in str(failed) and str(failed) == repr(failed)
        assert str(sound) == str(np.arange(5000))


def test_a_tensor_that_is_gone_says_so(cluster):
    with rl.connect(cluster):
        there, here = xp.arange(5000, device="/task:0"), xp.arange(5000)
        there.numpy()
    assert str(there).endswith("gone>") and str(here[1:]) == str(np.arange(1, 5000))


def test_repr_gives_up_on_a_pending_tensor_and_waits_for_no_other(gate, monkeypatch):
    with rl.Context():
        ready = xp.asarray(np.arange(5000))
        pending = gate.block(ready.device)
        assert str(ready) == str(np.arange(5000))
        monkeypatch.setattr(printing, "_REPR_SECONDS", 0.01)
        assert repr(pending).endswith("pending>")
        gate.open()
        assert str(pending) == "[1.]"


def test_printing_leaves_no_mark_on_a_trace_or_a_tape(home):
    outside, v, texts = xp.arange(5000.0, device=home), rl.Variable(1.0, device=home), []

    @rl.function
    def f(x):
        v.assign_add(1.0)
        texts.extend(map(str, [x, x[1:], outside, v]))
        return x * 2

    with rl.GradientTape() as tape:
        tape.watch(outside)
        y = f(outside)
        assert str(y) == str(np.arange(5000.0) * 2)
    assert tape.gradient(y, outside).numpy().tolist() == [2] * 5000
    assert texts[0].endswith("traced>") and texts[1].endswith("traced>")
    assert texts[2] == str(np.arange(5000.0)) and texts[3].startswith("<Variable float64[] on")
