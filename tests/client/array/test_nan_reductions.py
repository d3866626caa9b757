import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.numpy_calls import assert_agrees, random_reduction

SMOOTH = ["nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"]


@pytest.mark.slow
def test_random_cases_give_numpys_result(device):
    rng = np.random.default_rng(0)
    for _ in range(150 if device == "/job:localhost" else 8):
        x, options = random_reduction(rng, "?BqfddD")
        names = [*SMOOTH, *["nanargmax", "nanargmin"] * (not isinstance(options["axis"], tuple))]
        for name in names[:5] if x.dtype.kind == "c" else names:
            more = {"ddof": 1} if name == "nanstd" else {}
            assert_agrees(getattr(xp, name), getattr(np, name), device, x, **options, **more)
        for name in ("nancumsum", "nancumprod"):
            axis = -1 if x.ndim and options["keepdims"] else None
            assert_agrees(getattr(xp, name), getattr(np, name), device, x, axis=axis)


def test_half_types_count_and_add_in_float32():
    x = xp.full(100_000, 300, dtype=xp.float16)
    x[::2] = -300
    assert (xp.nanstd(x).dtype, float(xp.nanstd(x)), float(xp.nanmean(abs(x)))) == ("e", 300, 300)


@pytest.mark.parametrize("name", [*SMOOTH, "nanmedian"])
def test_a_nan_has_no_gradient_and_spoils_no_other(name):
    x = np.array([[1.0, np.nan, 4, 2], [np.nan] * 4, [np.nan, 3, np.nan, np.nan]])
    with rl.GradientTape() as tape:
        tape.watch(t := xp.asarray(x))
        y = xp.nansum(getattr(xp, name)(t, axis=1))
    gradient = tape.gradient(y, t).numpy()
    assert np.isfinite(gradient).all() and not gradient[np.isnan(x)].any()
    rl.check_gradient(lambda z: getattr(xp, name)(z + x[0] * 0), np.array([1.0, 7, 4, 2]))
