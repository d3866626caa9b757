"""`ringleader run --join`, and the launcher of the job that it joins."""

import contextlib

import pytest

from tests.api.launch.job.jobs import await_news, launcher, outcome, run
from tests.harness.processes import addresses, cli, hear, tell

slow = pytest.mark.slow
START = """
        world = rl.init()
        if task == 0 and not life:
            print(os.environ["RINGLEADER_CLUSTER"].split(",")[0])
"""


@contextlib.contextmanager
def joined(flags, joiner_flags, source, by_pid=False, **variables):
    """Give a job's launcher, and another that joins it. Neither is given a token."""
    variables |= {"RINGLEADER_TOKEN": ""}
    with launcher(flags, START + source, **variables) as first:
        address = hear(first).split()[1]
        joiner_flags += f" --join {first.pid if by_pid else address}"
        with launcher(joiner_flags, START + source, **variables) as second:
            yield first, second


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "by_pid"), [("--min-size 1", False), pytest.param("", True, marks=slow)]
)
def test_a_job_grows_with_no_set_up(flags, by_pid):
    source = "        print(grow(world, 3).all_reduce(1))"
    with joined(f"-n 1 {flags}", "-n 2", source, by_pid) as (first, second):
        assert outcome(second) == (0, ["[0] 3", "[1] 3"], "")
        assert outcome(first)[0] == 0


def test_the_processes_are_independent_and_each_is_restarted_alone():
    source = """
        local = int(os.environ["LOCAL_RANK"])
        print(life, *(os.environ.get("RINGLEADER_" + n) for n in ("JOIN", "CLUSTER", "TOKEN")))
        sys.exit(5 * local)
    """
    outer = {"RINGLEADER_CLUSTER": "127.0.0.1:1", "RINGLEADER_TOKEN": ""}
    with addresses(1) as [address]:
        status, lines, _ = run(f"-n 2 --max-restarts 1 --join {address}", source, **outer)
    assert status == 5
    assert lines == [f"{start} {address} None None" for start in ("[0] 0", "[1] 0", "[1] 1")]


@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        ("--join 127.0.0.1:1 --min-size 1", 2, "--join takes no"),
        ("--join 127.0.0.1:1 --hosts 127.0.0.1", 2, "--join takes no"),
        ("--join nowhere", 1, "ringleader: --join: "),
    ],
)
def test_what_makes_no_sense_is_refused(flags, status, reason):
    result = cli("run", "-n", 1, *flags.split(), "true")
    assert result.returncode == status and reason in result.stderr


@slow
def test_joiners_count_towards_the_minimum():
    source = """
        import time
        world = grow(world, 3)
        world.barrier()
        if task == 1:
            os._exit(3)
        world = outlast_a_loss(world)
        time.sleep(3)  # Longer than ranks get once the launcher has given up.
        print(world.all_reduce(1))
    """
    with joined("-n 2 --min-size 2", "-n 1", source) as (first, second):
        assert outcome(second) == (0, ["[0] 2"], "")
        assert outcome(first) == (0, ["[0] 2"], "ringleader: rank 1 exited with status 3\n")


@slow
@pytest.mark.parametrize(("end", "status"), [("pass", 0), ("1 / 0", 3)])
def test_the_launcher_leads_joiners_when_its_own_ranks_have_gone(end, status):
    source = f"""
        world = grow(world, 3)
        world.barrier()
        for size in (3, 2):
            if world.rank == 0:
                os._exit(3)
            world = outlast_a_loss(world)
        print(world.size)
        {end}
    """
    with joined("-n 1 --min-size 1", "-n 2", source) as (first, second):
        assert [line.split()[1] for line in outcome(second)[1]] == ["1"]
        assert outcome(first)[0] == status


@slow
def test_a_restart_that_comes_too_late_is_stopped():
    source = """
        world = grow(world, 2)
        world.barrier()
        if task:
            os._exit(3)
        outlast_a_loss(world)
        input()
    """
    with launcher("-n 1 --min-size 1", START + source) as first:
        flags = f"-n 1 --max-restarts 9 --join {hear(first).split()[1]}"
        with launcher(flags, "\n        life and signal.pause()" + START + source) as second:
            await_news(second, "restarting rank 0")
            tell(first)
            await_news(second, "the job ended before it was let in")
            assert (outcome(first)[0], outcome(second)[0]) == (0, 137)


def evicting(fault, then):
    return f"""
        if not life:
            world = grow(world, 2)
            world.barrier()
            if task < 0:
                {fault}
            try:
                world.barrier(timeout=1)
            except rl.errors.DeadlineExceededError:
                world = world.regroup(evict=True)
            {then}
        print(life, world.size)
    """


@slow
@pytest.mark.parametrize(
    ("fault", "why"),
    [("signal.pause()", "is stuck at"), ("os.kill(os.getpid(), signal.SIGSTOP)", "is frozen")],
)
def test_a_joiner_that_is_stuck_is_replaced(fault, why):
    source, brisk = evicting(fault, "world = grow(world, 2)"), {"RINGLEADER_LIVENESS_TIMEOUT": "2"}
    with joined("-n 1 --min-size 1", "-n 1 --max-restarts 1", source, **brisk) as (first, second):
        status, lines, errors = outcome(second)
        assert (status, lines) == (0, ["[0] 1 2"]) and f"killing rank 0, which {why}" in errors
        assert outcome(first)[0] == 0


@slow
def test_a_stuck_joiner_with_no_restart_left_ends_with_the_job():
    source = evicting("signal.pause()", "import time; time.sleep(3)")
    with joined("-n 1 --min-size 1", "-n 1", source) as (first, second):
        await_news(second, "the job ended without it")
        assert (outcome(first)[0], outcome(second)[0]) == (0, 137)


@slow
def test_status_finds_the_job_by_a_joining_launchers_process_id():
    source = """
        world = grow(world, 2)
        print("in") if task else input()
        world.barrier()
    """
    with joined("-n 1", "-n 1", source, by_pid=True) as (first, second):
        hear(second)
        status = cli("status", second.pid)
        assert status.returncode == 0 and "/job:worker" in status.stdout, status.stderr
        tell(first)
        assert (outcome(first)[0], outcome(second)[0]) == (0, 0)


@slow
def test_a_joiner_whose_step_raises_is_not_restarted():
    source = """
        def step(world, state, number):
            if number == 0:
                print(os.getppid())
                any(iter(world.should_regroup, None))
            world.barrier()
            return 1 / 0 if task < 0 else state
        rl.run_elastic(step, {}, steps=9)
    """
    with launcher("-n 1 --min-size 1 --max-restarts 9", source) as first:
        hear(first)
        with launcher(f"-n 1 --max-restarts 9 --join {first.pid}", source) as second:
            for status, _, errors in map(outcome, (first, second)):
                assert status == 1 and "ZeroDivision" in errors and "restarting" not in errors


@slow
@pytest.mark.parametrize(("end", "status"), [("pass", 0), ("signal.raise_signal(15)", 3)])
def test_an_elastic_job_that_only_a_joiner_is_left_in_gives_the_status(end, status):
    source = f"""
        def step(world, state, number):
            if number == 0:
                print("up")
                any(iter(world.should_regroup, None))
            if number == 3 and task == 0:
                os._exit(3)
            world.barrier()
            if number == 5:
                {end}
            return state
        rl.run_elastic(step, {{}}, steps=9)
    """
    with launcher("-n 1 --min-size 1", source) as first:
        hear(first)
        with launcher(f"-n 1 --join {first.pid}", source) as second:
            assert (outcome(first)[0], outcome(second)[0]) == (status, status and 143)
