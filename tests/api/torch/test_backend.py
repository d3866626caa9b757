import sys
from pathlib import Path

import pytest

from tests.harness.processes import RINGLEADER, finish, started

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("own_temporary_folder")]
HERE = Path(__file__).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize(
    "launcher",
    [[*RINGLEADER, "run", "-n", 3], [*TORCHRUN, "--nproc-per-node=3"]],
    ids=["run", "torchrun"],
)
def test_every_call_and_ddp_give_what_gloo_does(launcher, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with started([*launcher, HERE / "every_call.py"]) as job:
        output, errors = job.communicate(timeout=100)
    assert (job.returncode, output.count("the same as Gloo")) == (0, 3), errors


def test_wrappers_are_read_and_an_unread_failure_fails_the_job():
    with started([*RINGLEADER, "run", "-n", 2, HERE / "tensor_parallel.py"]) as job:
        output, errors = job.communicate(timeout=100)
    assert output.count("read rightly") == 2, errors
    assert job.returncode == 120 and "nobody read its future: the ranks disagree" in errors


def test_a_mismatch_and_a_peer_lost_in_backward_raise(tmp_path):
    command = [sys.executable, "-P", HERE / "lost_peer.py"]
    with (
        started([*command, 0, tmp_path / "store"]) as survivor,
        started([*command, 1, tmp_path / "store"]),
    ):
        story = finish(survivor)
    assert (
        story.startswith("MismatchError\nstep 2: ")
        and "PeerLostError" in story
        and "task:1" in story
    )
