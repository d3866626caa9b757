import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.numpy_calls import assert_agrees, assert_like, sample


def random_case(rng):
    """Subscripts with repeats, ellipses and broadcast axes, and an array for each term."""
    lengths = dict(zip("abcDE", rng.choice([0, 1, 2, 3, 2, 3, 2, 3, 4], 5), strict=True))
    terms, arrays, has_ellipsis = [], [], rng.random() < 0.3
    for _ in range(rng.integers(1, 5)):
        labels = [*rng.choice([*lengths], rng.integers(4))]
        own = {label: 1 if rng.random() < 0.1 else n for label, n in lengths.items()}
        shape, at = [own[label] for label in labels], rng.integers(len(labels) + 1)
        if has_ellipsis and rng.random() < 0.7:
            labels[at:at], shape[at:at] = ["..."], [[], [3], [2, 1], [2, 3]][rng.integers(4)]
        terms.append("".join(labels))
        arrays.append(sample(rng, shape, rng.choice([*"?bqfddD"])))
    kept = [c for c in rng.permutation([*lengths]) if c in "".join(terms) and rng.random() < 0.5]
    output = "" if rng.random() < 0.3 else f" -> {'...' * has_ellipsis}{''.join(kept)}"
    return ",".join(terms) + output, arrays


@pytest.mark.slow
def test_random_subscripts_give_numpys_result(device):
    rng = np.random.default_rng(0)
    for _ in range(400 if device == "/job:localhost" else 25):
        subscripts, arrays = random_case(rng)
        ours, numpys = (
            lambda *xs, subscripts, ns=ns: ns.einsum(subscripts, *xs) for ns in (xp, np)
        )
        assert_agrees(ours, numpys, device, *arrays, subscripts=subscripts)


def test_lists_of_numbers_are_subscripts_too():
    a, b = np.arange(6).reshape(2, 3), np.arange(3, dtype=np.int8)
    for operands in [(a, [30, 1]), (a, [..., 0], b, [0]), (a, [0, 1], b, [2], [2, 0])]:
        assert_like(xp.einsum(*operands), np.einsum(*operands))
    assert_like(xp.einsum("i,i", b, b, dtype=np.float32), np.float32(5))


@pytest.mark.parametrize(
    "subscripts",
    ["i", "ijk", "ij,j", "ii", "ij->k", "ij->ii", "...->", "i.j", "i1", "ij->i->j", "i......"],
)
def test_bad_subscripts_are_refused(subscripts):
    with pytest.raises(rl.errors.InvalidArgumentError):
        xp.einsum(subscripts, xp.ones((2, 3)))


def test_the_order_avoids_a_huge_intermediate(ctx):
    v = xp.ones(1_000_000, device="/task:0")
    assert float(xp.einsum("i,j,i,j", v, v, v, v)) == 1e12


def test_gradients():
    rng = np.random.default_rng(0)
    arrays = (rng.normal(size=shape) for shape in [(2, 2, 3), (3, 2), (1,)])
    rl.check_gradient(lambda *xs: xp.einsum("iij,jk,k->ki", *xs), *arrays)
