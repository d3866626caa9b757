from pathlib import Path

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.client.tensors.their_ops import leaky, liar, quitter, signs, vandal
from tests.harness.processes import cli


@pytest.fixture(scope="module")
def equipped():
    with rl.LocalCluster(1, imports=[Path(__file__).with_name("their_ops.py")]) as cluster:
        yield cluster


@pytest.fixture(params=["/job:worker", "/job:localhost"])
def x(equipped, request):
    with rl.connect(equipped, mode="sync"):
        yield xp.asarray([-2.0, 3.0, 4.0], device=request.param)


def test_an_op_runs_beside_its_input_and_has_a_gradient(x):
    y = leaky(x, slope=2)
    assert y.device == x.device and y.numpy().tolist() == [-4, 3, 4]
    assert rl.check_gradient(leaky, x)
    assert [part.shape for part in signs(x)] == [(1,), (2,)]
    with pytest.raises(NotImplementedError, match="signs has no gradient"):
        rl.check_gradient(signs, x)


def test_a_kernel_is_held_to_its_rule_and_cannot_change_its_input(x):
    with pytest.raises(rl.errors.InternalError, match=r"gave float64\[1\], but its rule says"):
        liar(x)
    with pytest.raises(ValueError, match="vandal on .*read-only"):
        vandal(x)
    with pytest.raises(rl.errors.InternalError, match="SystemExit"):
        quitter(x)
    assert x.numpy().tolist() == [-2, 3, 4]
    assert [bool(xp.signbit(leaky(x, slope=zero)[0])) for zero in (0.0, -0.0)] == [True, False]


def test_attributes_are_typed():
    for wrong in ({"slope": "steep"}, {"slope": True}, {"slop": 1.0}):
        with pytest.raises(TypeError, match="leaky.*slope"):
            leaky(np.ones(1), **wrong)
    with pytest.raises(rl.errors.AlreadyExistsError):
        rl.register_op("add", np.add)


def test_a_worker_without_the_op_says_how_to_load_it(ctx):
    with pytest.raises(
        LookupError, match="'leaky'.*worker --import tests.client.tensors.their_ops"
    ):
        leaky(np.ones(1), device="/task:0").numpy()


def test_a_module_that_does_not_import_stops_the_worker():
    result = cli("worker", "--cluster", "127.0.0.1:0", "--import", "no_such_module")
    assert result.returncode and "cannot import 'no_such_module'" in result.stderr
    assert "Traceback" not in result.stderr
