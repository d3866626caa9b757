import json
from pathlib import Path

import pytest

from tests.harness.processes import cli, python

pytestmark = pytest.mark.peers

KILL = "os.kill(os.getpid(), signal.SIGKILL)"
TERM = "os.kill(os.getpid(), signal.SIGTERM)"


def run(folder, *flags, **options):
    program = Path(__file__).with_name("elastic_job.py")
    return cli("run", *flags, program, json.dumps({"folder": str(folder)} | options))


def assert_same(launcher, ranks):
    assert (launcher.returncode, launcher.stdout.count("same")) == (0, ranks), launcher.stderr


@pytest.mark.parametrize("accumulate", [1, 3])
def test_deaths_before_and_after_the_update_leave_no_trace(tmp_path, accumulate):
    faults = [[0, 4, "forward", KILL], [2, 14, "update", KILL]]
    launcher = run(tmp_path, "-n", 4, "--min-size", 2, faults=faults, accumulate=accumulate)
    assert_same(launcher, 2)


@pytest.mark.parametrize("copies", [True, False])
def test_a_death_in_a_validation_does_not_leave_the_model_in_eval_mode(tmp_path, copies):
    faults = [[0, 3, "validation", KILL], [1, 20, "forward", KILL]]
    assert_same(run(tmp_path, "-n", 3, "--min-size", 1, faults=faults, copies=copies), 1)


def test_a_restarted_rank_gets_the_model_the_optimizer_and_the_extras(tmp_path):
    flags = "-n", 2, "--min-size", 1, "--max-restarts", 1
    assert_same(run(tmp_path, *flags, faults=[[0, 5, "update", KILL]], size_at=[10, 2]), 2)


def test_a_preempted_job_resumes_on_another_number_of_ranks(tmp_path):
    faults = [[task, 9, "forward", TERM] for task in range(2)]
    assert run(tmp_path, "-n", 2, faults=faults, saves=True).returncode == 143
    assert_same(run(tmp_path, "-n", 1, faults=[[0, 9, "forward", "1 / 0"]] * 3, saves=True), 1)


def test_an_exception_reaches_the_ranks_that_are_in_backward(tmp_path):
    launcher = run(tmp_path, "-n", 2, faults=[[1, 3, "forward", "raise KeyError('no such row')"]])
    told = {line[:3] for line in launcher.stderr.splitlines() if "'no such row'" in line}
    assert (launcher.returncode, told) == (1, {"[0]", "[1]"})


def test_a_loop_of_ones_own_regroups_the_default_group():
    source = """
        import os, torch, torch.distributed as dist, ringleader.torch
        world = ringleader.torch.init()
        dist.new_group([0, 1])
        if world.rank == 0:
            os._exit(9)
        try:
            dist.barrier()
        except dist.DistBackendError:
            world = ringleader.torch.regroup(min_size=2)
        dist.all_reduce(x := torch.ones(1), group=dist.new_group([0, 1]))
        print(dist.get_world_size(), world.size, x.item())
    """
    launcher = cli("run", "-n", 3, "--min-size", 2, *python(source))
    assert (launcher.returncode, launcher.stdout.count("2 2 2.0")) == (0, 2), launcher.stderr
