import collections
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats

import ringleader as rl
import ringleader.array as xp
from ringleader.client.array.numpy_api import fetching, protocols, ufuncs
from tests.client.array.numpy_api import calls
from tests.harness.numpy_calls import assert_agrees, assert_like, assert_same_outcome, sample

M = np.array([[1.0, 2.0], [3.0, 5.0]])


def compare(listed, dtype, device, *, stays):
    arrays = calls.arrays(dtype)
    tensors = [xp.asarray(array, device=device) for array in arrays]
    for ours, numpys in zip(listed(*tensors), listed(*arrays), strict=True):
        note = f"calls.py:{ours.__code__.co_firstlineno}, {np.dtype(dtype)}"
        assert_same_outcome(ours, numpys, tensors[0].device if stays else None, note)


@pytest.mark.parametrize(
    "device", ["worker", pytest.param("sharded", marks=pytest.mark.slow)], indirect=True
)
def test_functions_and_methods_run_where_the_tensor_is(device, monkeypatch):
    monkeypatch.delattr(fetching, "call_function")
    monkeypatch.delattr(fetching, "call_ufunc")
    compare(calls.with_ops, np.float64, device, stays=True)


def test_every_counterpart_is_among_those_calls(monkeypatch):
    unused, call = set(protocols._FUNCTIONS), protocols.call_function
    monkeypatch.setattr(protocols, "call_function", lambda f, *a: unused.discard(f) or call(f, *a))
    compare(calls.with_ops, np.float32, None, stays=True)
    assert unused == {np.allclose, np.array_equal}


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.complex64])
def test_other_dtypes_give_numpys_results(dtype):
    compare(calls.with_ops, dtype, None, stays=False)
    compare(calls.without_ops, dtype, None, stays=False)


def test_what_has_no_op_gives_numpys_result_or_its_error(device):
    compare(calls.without_ops, np.float64, device, stays=False)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float64, np.complex64])
def test_every_ufunc_has_numpys_result(dtype):
    rng = np.random.default_rng(0)
    x, y = sample(rng, (3, 3), dtype), sample(rng, 3, dtype)
    y[y == 0] = 1
    for ufunc in ufuncs.METHODS["__call__"]:
        for others in [(y,), (2,), (2.5,), (np.float32(3),)] if ufunc.nin == 2 else [()]:
            assert_same_outcome(
                lambda: ufunc(xp.asarray(x), *others),  # noqa: B023
                lambda: ufunc(x, *others),  # noqa: B023
                note=f"{ufunc}{others}",
            )
    for method in ("reduce", "accumulate"):
        for ufunc in ufuncs.METHODS[method]:
            assert_agrees(getattr(ufunc, method), getattr(ufunc, method), None, x)


def loss(m, v):
    joined = np.concatenate([np.exp(m), np.where(m > 2, m, v)[::-1]]).reshape(2, -1)
    spectrum = np.abs(np.fft.fft(joined))
    parts = np.add.reduce(joined).std(ddof=1), np.linalg.norm(np.dot(m, v)), np.median(spectrum)
    return np.sum(np.stack(parts)) + np.einsum("ij,j", M + m, v).mean()


def test_tapes_and_traces_follow_numpys_functions(device):
    m, v = xp.asarray(M, device=device), xp.asarray([0.5, -1], device=device)
    assert_like(rl.function(loss)(m, v), loss(M, v.numpy()), m.device)
    with rl.GradientTape() as tape:
        tape.watch(v)
        result = loss(m, v)
    steps = [(loss(M, v.numpy() + h) - loss(M, v.numpy() - h)) / 2e-6 for h in np.eye(2) * 1e-6]
    np.testing.assert_allclose(tape.gradient(result, v), steps, rtol=1e-6)


def test_out_is_filled_and_returned(device):
    t, array = xp.asarray(M, device=device), np.zeros(2)
    here, narrow = xp.zeros(2), xp.zeros(2, dtype=xp.float32, device=device)
    for out in (array, here, narrow, rl.Variable([0.0, 0.0], device=device), t[0] * 0):
        home = out.device
        assert np.sum(t, 0, None, out) is out and out.tolist() == [4, 7]
        assert np.add(t[0], 1, out) is out and out.tolist() == [2, 3]
        assert np.take(t, [5, 6], mode="wrap", out=out) is out and out.tolist() == [2, 3]
        assert t.max(axis=1, out=out) is out and out.tolist() == [2, 5]
        assert out.device == home


def test_functions_that_write_or_give_views_do_so_for_tensors(home):
    def program(x):
        np.fill_diagonal(x, 9)
        np.copyto(x[0], 7, where=[False, True])
        np.split(x, 2)[1][0, 0] = 4
        x.ravel()[3] += 1
        x.transpose()[1, 0] += 1
        for copy in (x[:, 0].ravel(), x.T.ravel(), x.flatten(), x.copy(), x.astype(x.dtype)):
            copy.fill(0)
        x.real[0, 0] += 2
        x.sort()
        return x

    assert_agrees(program, program, home, M.copy())


def test_another_librarys_array_keeps_its_meaning(home):
    t, masked = xp.asarray([1.0, 2.0], device=home), np.ma.array([5.0, 6.0], mask=[True, False])
    assert np.add(t, masked).tolist() == [None, 8]
    assert np.maximum(t, pd.Series([0, 3], index=["a", "b"])).to_dict() == {"a": 1, "b": 3}
    assert np.clip(t, masked, 9).tolist() == [None, 6]
    assert np.concatenate(collections.deque([t, t])).tolist() == [1, 2, 1, 2]
    assert np.block([t, t]).tolist() == [1, 2, 1, 2] and np.ones(1, like=t).tolist() == [1]
    assert np.concatenate([xp.asarray(["a"]), t]).tolist() == ["a", "1.0", "2.0"]


def test_numpys_own_tests_and_conditions_take_tensors(home):
    t = xp.asarray(M, device=home)
    testing = np.testing
    for check in (testing.assert_allclose, testing.assert_array_equal, testing.assert_equal):
        check(t, M)
        with pytest.raises(AssertionError):
            check(t, M + 1)
    testing.assert_almost_equal(np.mean(t), 2.75)
    testing.assert_array_equal(np.sum(t), 11)
    assert np.allclose(t, M) is True and np.array_equal(t, M.T) is False
    assert np.all(t > 0) and not np.any(np.isnan(t))
    assert M[np.where(t > 2)].tolist() == M[np.greater(t, 2)].tolist() == [3, 5]
    assert (round(np.mean(t)), float(round(np.mean(t), 1)), f"{np.max(t)}") == (3, 2.8, "5.0")


def test_libraries_that_expect_arrays_from_numpy_get_them(home):
    t = xp.asarray(M[1], device=home)
    found = scipy.optimize.minimize(
        lambda x: np.sum((x - t) ** 2), np.zeros(2), jac=lambda x: 2 * (x - t), method="L-BFGS-B"
    )
    np.testing.assert_allclose(found.x, M[1])
    assert scipy.stats.describe(t, axis=None).mean == 4
    assert pd.DataFrame({"a": np.square(t)}).a.tolist() == [9, 25]


def test_an_error_of_linalg_is_raised_by_the_call(ctx):
    v = rl.Variable(M, device="/task:0")
    v.assign(0.0)
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(v)
    assert float(np.sum(v + 1)) == 4


def test_none_of_this_is_imported_until_it_is_used():
    program = "import sys, ringleader; sys.exit(any('client.array' in m for m in sys.modules))"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_bad_axis_is_numpys_error_too():
    with pytest.raises(np.exceptions.AxisError, match="axis 3 is out of range"):
        np.sum(xp.ones(2), axis=3)
