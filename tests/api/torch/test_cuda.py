import json
from pathlib import Path

import pytest

import ringleader as rl
from tests.api.torch.test_elastic import KILL, TERM, assert_same
from tests.harness.processes import cli

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent


def test_calls_and_training_give_what_gloo_does(torch_cuda):
    launcher = cli("run", "-n", 2, HERE / "cuda_tensors.py", GLOO_SOCKET_IFNAME="lo", **torch_cuda)
    assert_same(launcher, 2)


def test_a_model_stays_on_its_gpu_through_a_death_a_checkpoint_and_a_transfer(torch_cuda, tmp_path):
    def run(*flags, **options):
        options = json.dumps(options | {"folder": str(tmp_path), "saves": True})
        return cli(
            "run", "-n", 2, *flags, HERE / "elastic_job.py", options, ON_GPU="", **torch_cuda
        )

    faults = [[1, 2, "update", KILL], [0, 4, "forward", TERM]]
    launcher = run("--min-size", 1, faults=faults)
    assert rl.Checkpoint(tmp_path / "run").steps() == [5], launcher.stderr
    assert_same(run(), 2)
