import json
import sys
from pathlib import Path

import pytest

import ringleader as rl
from tests.api.torch.test_elastic import KILL, TERM, assert_same
from tests.harness.processes import cli

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent


def test_calls_and_training_give_what_gloo_does(torch_cuda):
    program = sys.executable, "-m", "tests.api.torch.cuda_tensors"
    assert_same(cli("run", "-n", 2, *program, GLOO_SOCKET_IFNAME="lo", **torch_cuda), 2)


def test_a_model_stays_on_its_gpu_through_a_death_a_checkpoint_and_a_transfer(torch_cuda, tmp_path):
    def run(*flags, fault):
        options = json.dumps({"folder": str(tmp_path), "saves": True, "faults": [fault]})
        return cli("run", *flags, HERE / "elastic_job.py", options, ON_GPU="", **torch_cuda)

    launcher = run("-n", 1, fault=[0, 1, "forward", TERM])
    assert rl.Checkpoint(tmp_path / "run").steps() == [2], launcher.stderr
    (tmp_path / "fault-0").unlink()
    # Rank 0 restores, and sends its state to rank 1, which then outlives it.
    assert_same(run("-n", 2, "--min-size", 1, fault=[0, 4, "update", KILL]), 1)
