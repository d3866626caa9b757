import contextlib
import json
import re
import sys
from pathlib import Path

import pytest

from ringleader.cluster.config.address import hold_port
from tests.harness.processes import RINGLEADER, started

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("own_temporary_folder")]
HERE = Path(__file__).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.fixture(autouse=True)
def gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def output_of(*command, seconds=110):
    with started(command) as job:
        output, errors = job.communicate(timeout=seconds)
    assert job.returncode == 0, errors
    return output


def run(ranks, script, *arguments, **options):
    return output_of(*RINGLEADER, "run", "-n", ranks, HERE / script, *arguments, **options)


@pytest.mark.parametrize(
    "launcher",
    [[*RINGLEADER, "run", "-n", 3], [*TORCHRUN, "--nproc-per-node=3"]],
    ids=["run", "torchrun"],
)
def test_every_call_and_ddp_give_what_gloo_does(launcher):
    assert output_of(*launcher, HERE / "every_call.py").count("the same as Gloo") == 3


@pytest.mark.parametrize(("ranks", "script"), [(2, "dispatcher.py"), (4, "parallelisms.py")])
def test_what_torch_builds_on_its_calls_gives_what_gloo_does(ranks, script, tmp_path):
    assert run(ranks, script, tmp_path).count("the same as Gloo") == ranks


def test_lightning_and_accelerate_train_as_on_gloo(tmp_path):
    with contextlib.ExitStack() as held:
        output = run(2, "frameworks.py", tmp_path, hold_port(held), hold_port(held))
    assert output.count("the same as Gloo") == 2


@pytest.mark.parametrize("ranks", [2, 3])
def test_collectives_in_callbacks_pair_up_whatever_the_timing(ranks):
    assert run(ranks, "callbacks.py").count("every sum is right") == ranks


@pytest.mark.timeout(600)
def test_torchs_own_suite_passes(tmp_path):
    run(3, "upstream_suite.py", "ringleader", tmp_path, seconds=590)
    for rank in range(3):
        outcomes = json.loads((tmp_path / f"{rank}.json").read_text())
        failures = [each for each in outcomes.values() if each not in ("passed", "skipped")]
        assert not failures, "\n\n".join(failures)
        assert [*outcomes.values()].count("passed") >= 177


def test_deaths_before_and_after_the_rendezvous_spoil_no_restart():
    output = output_of(*TORCHRUN, "--nproc-per-node=2", "--max-restarts=2", HERE / "restarts.py")
    assert output.count("try 2 gives 2") == 2


def test_ranks_are_torchs_when_the_environment_groups_them_otherwise():
    with contextlib.ExitStack() as held:
        ports = hold_port(held), hold_port(held)
        output = output_of(*TORCHRUN, "--nproc-per-node=2", HERE / "two_jobs.py", *ports)
    assert output.count("[0, 1]") == 2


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
        story, errors = survivor.communicate(timeout=110)
    assert (survivor.returncode, errors) == (0, "")
    mismatch, in_backward, *later = re.split(r"\n(?:step 2|later): ", story)
    assert mismatch == "MismatchError" and len(later) == 2
    assert all("PeerLostError" in each and "task:1" in each for each in (in_backward, *later))
