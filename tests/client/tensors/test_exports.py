import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import ringleader as rl
import ringleader.array as xp


class Careless:
    """Like torch, it takes a capsule and ignores the read-only mark."""

    def __new__(cls, tensor):
        self = super().__new__(cls)
        self.shared = np.from_dlpack(tensor)
        data = (self.shared.ctypes.data, False)
        self.__array_interface__ = self.shared.__array_interface__ | {"data": data}
        return np.asarray(self)


@pytest.mark.parametrize("export", [np.asarray, Careless])
def test_a_write_into_an_export_reaches_its_tensor_and_nothing_else(home, export):
    t = xp.ones((2, 2), device=home)
    twin, variable, column = t.to_device(home), rl.Variable(t), t[:, 0]
    with rl.GradientTape() as tape:
        tape.watch(twin)
        loss = xp.sum(twin * t)
    array = export(t)
    array[0, 0] = 5
    assert column.numpy().tolist() == [5, 1]
    array[1, 0] = 6
    export(t[0])[1] = 8
    t[1, 1] = 7
    assert t.numpy().tolist() == [[5, 8], [6, 7]]
    Careless(variable)[0] = 9
    Careless(variable.value())[0] = 9
    for unrelated in (twin, variable, tape.gradient(loss, twin)):
        assert (unrelated.numpy() == 1).all()


def test_a_copy_that_was_asked_for_is_one(home):
    t = xp.zeros(2, device=home)
    for array in (t.numpy(), np.array(t), np.asarray(t, np.float32), np.from_dlpack(t, copy=True)):
        array[0] = 1
    assert not t.numpy().any()


def test_a_write_that_could_not_reach_the_tensor_is_refused(home):
    large = xp.zeros(1 << 18, device=home)
    array = np.asarray(large)
    array[0] = 1
    assert float(large[0]) == 1
    for refused in (
        array,
        np.asarray(rl.Variable(large)),
        np.asarray(xp.broadcast_to(large[0], 2)),
    ):
        with pytest.raises(ValueError, match="read-only"):
            refused[1] = 1


def test_a_large_export_loses_no_write_through_what_was_made_of_it(home):
    for derive in (lambda a: a[:], lambda a: (a[:], a), lambda a: (memoryview(a), a)):
        t = xp.zeros(1 << 18, device=home)
        held = derive(np.asarray(t))
        assert float(t[0]) == 0
        (held[0] if isinstance(held, tuple) else held)[0] = 1.0
        assert float(t[0]) == 1


def test_threads_fill_parts_of_one_output(home):
    x, weights = np.random.default_rng(0).normal(size=(500, 500)), np.ones((5, 5))
    out = xp.zeros((6, 500, 500), device=home)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda part: scipy.ndimage.correlate(x, weights, output=part), out))
        array = pool.submit(np.asarray, out[0]).result()
    assert (out.numpy() == scipy.ndimage.correlate(x, weights)).all()
    array[0, 0] = 7
    assert float(out[0, 0, 0]) == 7


def test_a_write_into_an_array_that_is_out_of_date_is_refused(home):
    t = xp.zeros(3, device=home)
    array = np.asarray(t)
    t[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        array += 1
    array = Careless(t)
    t[0] += 5
    array[1] = 1
    assert t.numpy().tolist() == [10, 1, 0]
    array += 1
    with pytest.raises(RuntimeError, match="export it again"):
        t.numpy()
    assert t.numpy().tolist() == [10, 1, 0]


def test_a_later_failure_does_not_drop_a_write_into_an_array(ctx):
    t = xp.zeros(2, device="/task:0")
    np.asarray(t)[:] = [1, 2]
    with pytest.raises(ValueError, match="Singular"):
        xp.linalg.inv(xp.zeros((1, 1), device=t.device))
        t + 0
        ctx.executor.wait()
    ctx.executor.clear_error()
    assert t.numpy().tolist() == [1, 2]


def test_without_a_copy_the_memory_is_shared_both_ways(ctx):
    t = xp.zeros((2, 2))
    twin, row = t.to_device(t.device), np.from_dlpack(t[1], copy=False)
    whole = np.asarray(t, copy=False)
    t += 5
    whole += 1
    assert (row.tolist(), float(t[0, 0]), float(twin[0, 0])) == ([6, 6], 6, 0)
    for elsewhere in (rl.Variable(t), t.to_device("/task:0")):
        with pytest.raises(BufferError):
            np.from_dlpack(elsewhere, copy=False)


def test_compiled_code_fills_an_output(home):
    x = np.arange(12.0).reshape(3, 4)
    out, t = xp.zeros((2, 3, 4), device=home), xp.asarray(x, device=home)
    scipy.ndimage.gaussian_filter(t, 1, output=out[1])
    scipy.ndimage.gaussian_filter(t, 1, output=t)
    for filled in (out[1], t):
        np.testing.assert_array_equal(filled.numpy(), scipy.ndimage.gaussian_filter(x, 1))


def test_ufuncs_write_where_they_are_told_to(home):
    t = xp.asarray([1.0, 2.0], device=home)
    array = same = np.ones(2)
    array += t
    array @= xp.eye(2)
    assert array is same and same.tolist() == [2, 3]
    assert isinstance(array + t, rl.Tensor) and isinstance(np.float64(1) < t, rl.Tensor)
    assert np.multiply(t, 2, out=t) is t
    np.add.at(t, [0, 0], 1)
    np.negative(t, out=t, where=xp.asarray([False, True]))
    assert t.numpy().tolist() == [4, -4]
    assert type(np.cbrt(t)) is np.ndarray and np.add.reduce(t) == 0


def store(array, x):
    array[0] = x


@pytest.mark.parametrize(
    "read",
    [
        np.cbrt,
        np.asarray,
        np.from_dlpack,
        np.gradient,
        scipy.special.expit,
        scipy.special.softmax,
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.zeros(2).__iadd__(x),
        lambda x: np.zeros(2).__setitem__(..., x),
        lambda x: xp.arange(x[0], 5),
        lambda x: np.float64(x[0]),
        lambda x: np.fromiter(x, float),
        lambda x: math.exp(x[0]),
        lambda x: store(np.zeros(1), x[0]),
    ],
)
def test_numpy_may_not_read_what_a_tape_tracks(home, read):
    x, w = xp.asarray([1.0, 2.0], device=home), rl.Variable([1.0, 2.0], device=home)
    older = x[:]
    with rl.GradientTape() as tape:
        tape.watch(x)
        for tracked in (x, x * 2, w, w[:], older):
            with pytest.raises((RuntimeError, ValueError)) as raised:
                read(tracked)
            # Where NumPy stores an element, it raises an error of its own from ours.
            error = raised.value.__cause__ or raised.value
            assert re.search(r"test_exports.py:\d+.*stop_gradient", str(error))
        read(rl.stop_gradient(x))
    read(x)


def test_reads_that_lose_no_gradient_are_allowed(home):
    x = xp.asarray([1.0, 2.0], device=home)
    with rl.GradientTape() as tape:
        tape.watch(x)
        loss = xp.sum(np.ones(2) * x * x)
        assert (float(loss), f"{loss:.0f}", loss.numpy()) == (5, "5", 5)
        root, is_finite = np.sqrt(float(loss)), math.isfinite(loss)
        assert is_finite and root == math.sqrt(5)
        assert ("%.0f" % loss, [*map(float, x)]) == ("5", [1, 2])  # noqa: UP031
        assert not np.isnan(x).any() and np.asarray(x > 1).tolist() == [False, True]
    assert tape.gradient(loss, x).numpy().tolist() == [2, 4]


def test_a_custom_gradient_covers_what_numpy_does_with_its_arguments(home):
    w = rl.Variable(1.0, device=home)

    @rl.custom_gradient
    def expit(x, stray=False):
        y = xp.asarray(scipy.special.expit(x * (w if stray else 1)), device=home)
        return y, lambda g: g * y * (1 - y)

    x = xp.asarray([1.0, 2.0], device=home)
    with rl.GradientTape() as tape:
        tape.watch(x)
        loss = xp.sum(x * expit(x))
        with pytest.raises(RuntimeError, match="stop_gradient"):
            expit(x, stray=True)
    np.testing.assert_allclose(tape.gradient(loss, x).numpy(), [0.928, 1.091], atol=1e-3)


def test_a_traced_function_cannot_hide_such_a_read(home):
    x = xp.ones(2, device=home)
    f = rl.function(lambda y: y * np.cbrt(x))
    f(x)
    with rl.GradientTape() as tape, pytest.raises(RuntimeError, match="stop_gradient"):
        tape.watch(x)
        f(x)


@pytest.mark.peers
def test_torchs_writes_reach_the_tensor_and_nothing_else(home):
    import torch

    t = xp.zeros((20, 2), device=home)
    twin, variable = t.to_device(home), rl.Variable(t)
    rows = [torch.from_numpy(np.asarray(row)) for row in t]
    rows[0][0] = 1
    torch.from_dlpack(t)[1, 0] = 2
    torch.from_dlpack(variable.value())[0] = 3
    assert t[:3, 0].numpy().tolist() == [1, 2, 0]
    assert not (twin.numpy().any() or variable.numpy().any())
