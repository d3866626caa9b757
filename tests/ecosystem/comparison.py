"""Makes a case's call with NumPy's arrays and with a device's tensors, and compares."""

import contextlib
import dataclasses
import numbers
import traceback

import array_api_strict
import numpy as np
import scipy
import sklearn

import ringleader as rl
import ringleader.array as xp
from ringleader.client.tensors import nests
from tests.ecosystem.case import XP

# With these, every case is known to pass unless it says why not.
_KNOWN_RELEASES = scipy.__version__.startswith("1.17.") and sklearn.__version__.startswith("1.9.")


def judge(case, ctx, device):
    """Return a verdict, and its reason or the devices that held the results."""
    try:
        expected = _outcome(case, np, None)
    except Exception as error:
        if _KNOWN_RELEASES:
            return "FAILED", traceback.format_exc()
        return "not in this release", repr(error)
    try:
        devices = _compare_remotely(case, ctx, device, expected)
    except Exception:
        failure = traceback.format_exc()
        with contextlib.suppress(rl.errors.RingleaderError):
            ctx.wait()
        if (case.not_ours or not _KNOWN_RELEASES) and not _strict_agrees(case, expected):
            return "not ours", case.not_ours or "array-api-strict differs too"
        return "FAILED", failure
    return "passed", " ".join(sorted(devices))


def _compare_remotely(case, ctx, device, expected):
    """Without a scope, what the library makes with no `device=` stays on the client."""
    for scope in (ctx.device(device), contextlib.nullcontext()):
        with scope:
            actual = _outcome(case, xp, device)
            _compare(actual, expected, case.tolerance)
        ctx.wait()
    return {leaf.device for path, leaf in actual.items() if _is_result(path, leaf)}


def _is_result(path, leaf):
    return path.startswith("result") and isinstance(leaf, rl.Tensor)


def _strict_agrees(case, expected):
    try:
        _compare(_outcome(case, array_api_strict, None), expected, case.tolerance)
    except Exception:
        return False
    return True


def _outcome(case, namespace, device):
    """Return the leaves of the result, and of the arguments, which the call may have written."""

    def converted(item):
        if isinstance(item, np.ndarray):
            return namespace.asarray(item, device=device, copy=True)
        return namespace if item is XP else item

    arguments, options = nests.map_leaves(converted, (case.arguments, case.options))
    result = case.function(*arguments, **options)
    return dict([*_leaves(result, "result"), *_leaves([arguments, options], "arguments")])


def _leaves(value, path):
    if dataclasses.is_dataclass(value):
        value = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}[{key}]")
    elif hasattr(value, "__dlpack__") or isinstance(value, numbers.Number | np.generic | str):
        yield path, value
    elif path.startswith("result") and value is not None:
        yield path, repr(value)


def _compare(actual, expected, tolerance):
    assert actual.keys() == expected.keys(), f"{list(actual)} are not {list(expected)}"
    assert any(path.startswith("result") for path in expected), "the call returns nothing"
    for path in expected:
        got, wanted = np.asarray(actual[path]), np.asarray(expected[path])
        if wanted.dtype.kind in "fc":
            limit = max(tolerance, 1000 * np.finfo(wanted.dtype).eps)
            np.testing.assert_allclose(got, wanted, limit, limit / 100, err_msg=path, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=path, strict=True)
