"""Each function, with the dtype and shape that are inferred for it, against array-api-strict."""

import inspect
import operator
import warnings
import zlib

import array_api_strict as strict
import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import apply
from ringleader.core.ops import OPS, Spec, define
from tests.harness.calls import CALLS, Draw

ABOUT_DTYPES = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
DATA_DEPENDENT = {"nonzero", "repeat", *(name for name in CALLS if name.startswith("unique"))}
INF, NAN = np.inf, np.nan


def standard_functions():
    for prefix, module in (("", strict), ("linalg.", strict.linalg), ("fft.", strict.fft)):
        for name in module.__all__:
            if inspect.isfunction(getattr(module, name)) and "array_" not in name:
                yield prefix + name
    yield from ("linalg.eig", "linalg.eigvals")


def run(namespace, name, call, convert):
    def converted(item):
        if isinstance(item, np.dtype):
            return getattr(namespace, item.name, item)
        return convert(item) if isinstance(item, np.ndarray) else item

    arguments, options = nests.map_leaves(converted, call)
    return operator.attrgetter(name)(namespace)(*arguments, **options)


def reference(name, call):
    with warnings.catch_warnings(action="ignore"):
        results = run(strict, name, call, strict.asarray)
    if name == "isin":
        # array-api-strict 2.6 ignores `invert`.
        results = run(strict, name, (call[0], {}), strict.asarray) ^ call[1]["invert"]
    if name == "unique_values":
        results = strict.sort(results)
    return [np.from_dlpack(result) for result in nests.flatten(results)]


def check(tensor, expected, inferred=True):
    if inferred:
        assert tensor._value.spec == Spec(expected.dtype, expected.shape)
    actual = tensor.numpy()
    assert (
        (actual.dtype, actual.shape)
        == (tensor.dtype, tensor.shape)
        == (expected.dtype, expected.shape)
    )
    if actual.dtype.kind not in "fc":
        return np.testing.assert_array_equal(actual, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5 * scale)


def draws(name, count):
    return (Draw([zlib.crc32(name.encode()), seed]) for seed in range(count))


@pytest.fixture(params=["/job:localhost", "/job:worker/task:0"])
def anywhere(ctx, request):
    with ctx.device(request.param):
        yield 25 if "localhost" in request.param else 4


def test_the_namespace_has_every_function_with_the_standards_parameters():
    def parameters(namespace, name):
        found = inspect.signature(operator.attrgetter(name)(namespace)).parameters.values()
        return [(p.kind, p.name if p.kind != p.POSITIONAL_ONLY else "") for p in found]

    assert set(standard_functions()) == {*CALLS, *ABOUT_DTYPES}
    for name in standard_functions():
        assert parameters(xp, name) == parameters(strict, name), name
    assert xp.__array_api_version__ == "2025.12"


def test_functions_agree_with_the_reference(anywhere):
    for name, make in CALLS.items():
        for call in map(make, draws(name, anywhere)):
            results = nests.flatten(run(xp, name, call, xp.asarray))
            try:
                for tensor, expected in zip(results, reference(name, call), strict=True):
                    check(tensor, expected, inferred=name not in DATA_DEPENDENT)
            except AssertionError as error:
                pytest.fail(f"{name} of {call}: {error}")


@pytest.fixture
def hidden_lengths(ctx):
    """Makes tensors of which the client knows only the dtype and the number of axes."""
    op = define("hide", lambda x: x, lambda x: Spec(x.dtype, (None,) * x.ndim))
    with rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]})) as server, rl.connect(server.address):
        yield lambda array: apply(op, array, device="/job:worker")
    del OPS["hide"]


def test_rules_allow_for_lengths_that_depend_on_data(hidden_lengths):
    for name, make in CALLS.items():
        for call in map(make, draws(name, 2)):
            results = nests.flatten(run(xp, name, call, hidden_lengths))
            for tensor, expected in zip(results, reference(name, call), strict=True):
                check(tensor, expected, inferred=False)


def test_a_wrong_shape_that_only_the_worker_can_see_is_still_an_error(hidden_lengths):
    with pytest.raises(ValueError, match="vecdot on .* not vectors of one length"):
        xp.vecdot(hidden_lengths(np.ones(1)), np.ones(3)).numpy()


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_the_half_types_stay_half_and_are_inferred_rightly(half):
    half = getattr(xp, half)

    def halved(x):
        return xp.asarray(x, dtype=half if x.dtype.kind == "f" else None)

    for name, make in CALLS.items():
        for call in map(make, draws(name, 6)):
            dtypes = {x.dtype for x in nests.flatten(call) if isinstance(x, np.ndarray)}
            if not any(dtype.kind == "f" for dtype in dtypes) or name == "linalg.cholesky":
                continue
            chosen = any(isinstance(x, np.dtype) for x in nests.flatten(call))
            for tensor in nests.flatten(run(xp, name, call, halved)):
                assert (tensor.dtype, tensor.shape) == (
                    tensor.numpy().dtype,
                    tensor.numpy().shape,
                ), name
                if tensor.dtype.kind == "f" and not (chosen or "fft" in name):
                    assert tensor.dtype == half, name


def test_indexing_agrees_with_the_reference(anywhere):
    for d in draws("indexing", 12 * anywhere):
        x = d.array()
        index = d.index(x)
        ours, theirs = (
            nests.map_leaves(
                lambda i, ns=ns: ns.asarray(i) if isinstance(i, np.ndarray) else i, index
            )
            for ns in (xp, strict)
        )
        tensor, expected = xp.asarray(x), np.from_dlpack(strict.asarray(x)[theirs])
        check(tensor[ours], expected, inferred=isinstance(index, tuple))
        value = d.array(
            [x.dtype.name], d.narrower(expected.shape) if isinstance(index, tuple) else ()
        )
        tensor[ours] = x[index] = value
        check(tensor, x)


def test_indexing_goes_as_far_as_numpys():
    x = np.arange(120).reshape(2, 3, 4, 5)
    items = [0, -1, slice(None), slice(3, 0, -2), None, ..., [1, 0], [[0], [1]], np.array(1), True]
    for d in draws("numpy", 600):
        index = tuple(d.pick(*items) for _ in range(d.int(0, 4)))
        try:
            expected = np.asarray(x[index])
        except IndexError:
            with pytest.raises(IndexError):
                xp.asarray(x)[index]
        else:
            result = xp.asarray(x)[index]
            assert result.ndim == expected.ndim
            check(result, expected)


def test_promotion_agrees_with_the_reference():
    names = list(xp.__array_namespace_info__().dtypes())
    assert names and set(names) == set(strict.__array_namespace_info__().dtypes())
    for a in names:
        ours, theirs = getattr(xp, a), getattr(strict, a)
        for kind in ("bool", "integral", "unsigned integer", "real floating", "numeric"):
            assert xp.isdtype(ours, kind) == strict.isdtype(theirs, kind)
        for info in ["finfo"] * (ours.kind in "fc") + ["iinfo"] * (ours.kind in "iu"):
            mine, standard = vars(getattr(xp, info)(ours)), vars(getattr(strict, info)(theirs))
            assert mine | {"dtype": None} == standard | {"dtype": None}
        for b in [*names, True, 1, 1.0, 1j]:
            others = [getattr(ns, b) if isinstance(b, str) else b for ns in (xp, strict)]
            try:
                expected = strict.result_type(theirs, others[1])
            except TypeError:
                continue
            assert getattr(strict, xp.result_type(ours, others[0]).name) == expected
            if isinstance(b, str):
                assert xp.can_cast(ours, others[0]) == strict.can_cast(theirs, others[1])
    assert xp.broadcast_shapes((2, 1), (3,), ()) == (2, 3)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (xp.floor_divide, (INF, 2.0), INF),
        (xp.floor_divide, (-INF, 2.0), -INF),
        (xp.floor_divide, (1.0, -INF), -0.0),
        (xp.pow, (-INF, 0.5), INF),
        (xp.pow, (-0.0, 0.5), 0.0),
        (xp.expm1, (complex(INF, 0),), complex(INF, 0)),
        (xp.expm1, (complex(-0.0, 0),), 0j),
        (xp.expm1, (complex(NAN, 0),), complex(NAN, 0)),
        (xp.tanh, (complex(INF, 2),), 1 + 0j),
        (xp.sign, (complex(INF, NAN),), complex(NAN, NAN)),
        (xp.log1p, (1e-20 + 0j,), 1e-20 + 0j),
        (lambda x: xp.var(x, correction=1), (1.0,), NAN),
    ],
)
def test_special_cases_where_numpy_departs_from_the_standard(function, arguments, expected):
    assert repr(function(*map(xp.asarray, arguments)).numpy().item()) == repr(expected)


def test_integers_at_the_limits():
    top = 2**64 - 1
    assert xp.arange(top - 2, top + 1, 2, dtype=xp.uint64).numpy().tolist() == [top - 2, top]
    small = xp.asarray([0, 255], dtype=xp.uint8)
    assert (small > -1).numpy().all() and (small < 2**70).numpy().all()
    assert xp.clip(small, -5, 1000).numpy().tolist() == [0, 255]
    assert int(xp.clip(xp.asarray(top, dtype=xp.uint64), np.int8(-1))) == top
    assert small[: 10**30].shape == (2,)
    with pytest.raises(ValueError, match="int8 cannot count"):
        xp.arange(200, dtype=xp.int8)


def test_a_diagonal_may_lie_any_distance_outside_the_matrix(anywhere):
    x = xp.ones((2, 3))
    for far in (3, 2**31, 2**63, 2**200):
        for k in (far, -far):
            check(xp.eye(2, 3, k=k), np.zeros((2, 3)))
            check(xp.tril(x, k=k), np.full((2, 3), float(k > 0)))
            check(xp.triu(x, k=k), np.full((2, 3), float(k < 0)))
            check(xp.linalg.diagonal(x, offset=k), np.zeros(0))


def test_a_sum_says_why_it_refuses_a_dtype():
    with pytest.raises(TypeError, match="would lose the imaginary part"):
        xp.sum(xp.asarray([1j]), dtype=xp.float64)


def test_inspection_follows_the_context(ctx):
    info = xp.__array_namespace_info__()
    assert info.devices() == (xp.ones(1).device, *ctx.devices)
    with ctx.device("/task:1") as device:
        assert info.default_device() == device
    assert info.default_dtypes()["real floating"] == xp.asarray(1.0).dtype
    assert list(info.dtypes(kind=("bool", "complex floating"))) == [
        "bool",
        "complex64",
        "complex128",
    ]
