"""`ringleader run` with `--max-restarts` and `--min-size`."""

import pytest

from tests.api.launch.job.jobs import run
from tests.harness.processes import run_of_ports


@pytest.mark.slow
@pytest.mark.parametrize(("restarts", "status"), [(2, 0), (1, 7)])
def test_without_a_minimum_every_rank_is_restarted(restarts, status):
    source = "print(life, rl.init().all_reduce(1)); sys.exit(7 * (task == 1 and life < 2))"
    lines = [f"[{rank}] {life} 2" for rank in range(2) for life in range(restarts + 1)]
    assert run(f"-n 2 --max-restarts {restarts}", source)[:2] == (status, lines)


def test_on_one_host_the_job_goes_down_to_a_single_rank():
    source = """
        world = rl.init()
        while world.size > 1:
            world.barrier()
            if world.rank == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            world = outlast_a_loss(world)
        print(world.all_reduce(5), world.leader)
    """
    status, lines, errors = run("-n 3 --min-size 1", source)
    assert (status, lines) == (0, ["[2] 5 /job:worker/replica:0/task:2"])
    assert errors.count("was killed by signal 9") == 2


def test_only_the_failed_rank_is_restarted_and_the_minimum_binds_regroup():
    source = """
        world = rl.init()
        if (task, life) == (0, 0):
            os._exit(3)
        if not life:
            world = outlast_a_loss(world)
        print(life, world.size, world.epoch > 0)
    """
    status, lines, _ = run("-n 2 --min-size 2 --max-restarts 1", source)
    assert (status, lines) == (0, ["[0] 1 2 True", "[1] 0 2 True"])


@pytest.mark.slow
def test_a_restarted_rank_waits_to_be_let_in_for_as_long_as_the_job_runs():
    source = """
        world = rl.init(timeout=1 if life else 30)
        if task and not life:
            os._exit(3)
        if not life:
            world = outlast_a_loss(world)
            # The knock ends for a moment each time that the newcomer's timeout has passed.
            for waiting in [True, False] * 7 + [True]:
                while world.should_regroup() != waiting:
                    pass
            world = world.regroup()
        print(life, world.size)
    """
    status, lines, errors = run("-n 2 --min-size 1 --max-restarts 2", source)
    assert (status, lines) == (0, ["[0] 0 2", "[1] 1 2"]), errors


@pytest.mark.slow
def test_a_restarted_rank_gives_up_if_there_is_no_group():
    source = "signal.pause() if task else rl.init(timeout=0.5)"
    status, _, errors = run("-n 2 --min-size 2 --max-restarts 1", source)
    assert status == 1 and errors.count("DeadlineExceededError: no group") == 2


@pytest.mark.slow
def test_too_few_ranks_end_the_job_with_the_failure():
    source = "world = rl.init(); os._exit(5) if task else outlast_a_loss(world)"
    status, _, errors = run("-n 2 --min-size 2", source)
    assert status == 5 and "fewer than 2 ranks are left" in errors


@pytest.mark.slow
def test_too_few_ranks_form_no_first_group():
    status, lines, errors = run("-n 3 --min-size 2", "sys.exit(5) if task else print(rl.init())")
    assert (status, lines) == (5, []) and "fewer than 2 ranks are left" in errors


@pytest.mark.slow
def test_a_failure_in_the_last_group_fails_the_job():
    assert run("-n 2 --min-size 1", "rl.init().barrier(); sys.exit(4 * task)")[0] == 4


@pytest.mark.slow
def test_a_rank_that_never_starts_is_left_out():
    source = "sys.exit(2) if task == 0 else print(rl.init().size)"
    assert run("-n 3 --min-size 2", source)[:2] == (0, ["[1] 2", "[2] 2"])


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_a_rank_that_is_outside_the_last_group_does_not_hold_the_job_up(fate):
    source = f"""
        if life:
            signal.pause()
        world = rl.init()
        world.barrier()
        if task == 0:
            os.kill(os.getpid(), signal.{fate})
        print(outlast_a_loss(world).size)
    """
    flags = "-n 2 --min-size 1 --max-restarts 1"
    assert run(flags, source, RINGLEADER_LIVENESS_TIMEOUT="2")[:2] == (0, ["[1] 1"])


def test_a_ranks_own_cluster_holds_its_own_election():
    source = """
        with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx:
            print(ctx.leader)
    """
    assert run("-n 1 --min-size 1", source) == (0, ["[0] /job:worker/replica:0/task:0"], "")


def test_a_minimum_above_the_size_is_refused():
    status, _, errors = run("-n 2 --min-size 3", "")
    assert status == 2 and "the job has only 2 ranks" in errors


@pytest.mark.slow
def test_newcomers_that_are_let_in_at_the_very_end_neither_fail_the_job_nor_redo_it():
    source = """
        world = rl.init()
        if life:
            while True:
                world = outlast_a_loss(world)
                assert world.tasks[0].endswith("task:0")
        elif task:
            os._exit(3)
        else:
            world = world.regroup()
            while world.size < 3:
                world = world.regroup()
    """
    status, lines, errors = run("-n 3 --min-size 1 --max-restarts 2", source)
    assert (status, lines) == (0, []) and "stopping the rest" in errors


def test_a_rank_that_has_closed_its_group_is_left_to_finish():
    source = """
        import psutil, time
        world = rl.init()
        other = int(world.all_gather(os.getpid())[1])
        if task == 0:
            world.close()
            psutil.Process(other).wait()
            time.sleep(0.2)  # The saving.
            print("saved")
        else:
            outlast_a_loss(world)
    """
    assert run("-n 2 --min-size 1", source) == (0, ["[0] saved"], "")


@pytest.mark.slow
def test_a_host_whose_ranks_all_fail_before_any_group_fails():
    with run_of_ports(2) as port:
        hosts = f"--hosts 127.0.0.1:{port},127.0.0.2:{port} --host-index 0"
        assert run(f"-n 1 --min-size 1 {hosts}", "sys.exit(6)")[0] == 6


STEP_FAILS = """
    def step(world, state, number):
        world.barrier()
        if task == 1:
            raise KeyError("no such row")
        if task == 2:
            signal.pause()
        return state
    print(life)
    rl.run_elastic(step, {}, steps=9)
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--min-size 1", pytest.param("", marks=pytest.mark.slow)])
def test_an_exception_in_a_step_restarts_nothing_and_stops_a_stuck_rank(flags):
    status, lines, errors = run(f"-n 3 --max-restarts 9 {flags}", STEP_FAILS)
    assert (status, lines) == (1, ["[0] 0", "[1] 0", "[2] 0"]) and "restarting" not in errors
    assert any(line.startswith("[0]") and "no such row" in line for line in errors.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_a_rank_that_leaves_after_sigterm_is_replaced_and_spoils_nothing(restarts):
    source = f"""
        def step(world, state, number):
            if (task, life, number) == (0, 0, 1):
                signal.raise_signal(signal.SIGTERM)
            if number == 5 and world.size < 1 + {restarts}:
                any(iter(world.should_regroup, None))
            return {{"size": int(world.all_reduce(1))}}
        print(life, rl.run_elastic(step, {{"size": 0}}, steps=9)["size"])
    """
    status, lines, errors = run(f"-n 2 --min-size 1 --max-restarts {restarts}", source)
    assert (status, lines) == (0, ["[0] 1 2", "[1] 0 2"] if restarts else ["[1] 0 1"])
    assert "rank 0 exited with status 143" in errors


@pytest.mark.slow
def test_too_few_ranks_do_not_end_one_that_is_saving():
    source = """
        import time
        rl.init().close()
        if task == 0:
            time.sleep(3)  # The saving, which outlasts the time that ranks get to report.
            print("saved")
        sys.exit(143)
    """
    assert run("-n 2 --min-size 2", source)[:2] == (143, ["[0] saved"])
