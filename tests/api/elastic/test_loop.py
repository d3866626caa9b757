"""`run_elastic` in real processes, through each kind of fault."""

import contextlib
import json
import signal
import sys

import psutil
import pytest

import ringleader as rl
from tests.api.elastic import job
from tests.cluster.membership.test_restarts import met
from tests.harness.processes import addresses, cli, finish, started
from tests.harness.waiting import PATIENCE

STEPS = 20
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
TERM = "os.kill(os.getpid(), signal.SIGTERM)"
RAISE = "raise KeyError('no such row')"
# These wait until another rank has left the group, and until the group is broken.
AWAIT_DEPARTURE = "while not world._lifetime.communicator.mesh.state.departed: time.sleep(0.01)\n"
AWAIT_FAILURE = "while not world._lifetime.failure: time.sleep(0.01)\n"


@pytest.fixture
def program(tmp_path):
    def command(**options):
        return [job.__file__, json.dumps({"folder": str(tmp_path), "steps": STEPS} | options)]

    return command


@contextlib.contextmanager
def ranks(count, program, **variables):
    """Ranks with no launcher, which vote for their leader."""
    with addresses(count) as where, contextlib.ExitStack() as running:
        variables |= {"RINGLEADER_CLUSTER": ",".join(where)}
        command = [sys.executable, *program]
        yield [
            running.enter_context(started(command, RINGLEADER_TASK=str(task), **variables))
            for task in range(count)
        ]


def results(launcher):
    assert launcher.returncode == 0, launcher.stderr
    return [line.partition(" ")[2] for line in launcher.stdout.splitlines()]


def test_it_outlives_the_leader_and_then_another_rank(program):
    faults = [[0, 5, "after", KILL], [2, 11, "before", KILL]]
    with ranks(5, program(faults=faults)) as processes:
        assert [finish(processes[task]) for task in (1, 3, 4)] == [job.undisturbed(STEPS)] * 3


@pytest.mark.slow
def test_a_restarted_rank_gets_the_state_even_as_rank_0(program):
    command = program(faults=[[0, 3, "before", KILL]], size_at=[10, 3])
    launcher = cli("run", "-n", 3, "--min-size", 2, "--max-restarts", 1, *command)
    assert results(launcher) == [job.undisturbed(STEPS)] * 3


def test_a_task_that_joins_gets_the_state_and_outlives_the_leader(program):
    command = program(faults=[[0, 12, "before", KILL]], size_at=[10, 4])
    with ranks(3, command) as processes:
        address = psutil.Process(processes[0].pid).environ()["RINGLEADER_CLUSTER"].split(",")[0]
        with started([sys.executable, *command], RINGLEADER_JOIN=address) as joiner:
            assert [*map(finish, [*processes[1:], joiner])] == [job.undisturbed(STEPS)] * 3


@pytest.mark.slow
def test_rank_0_of_a_rendezvous_is_restarted_and_gets_the_state(program):
    command = program(faults=[[0, 3, "before", KILL]], size_at=[10, 3])
    with met(3, [sys.executable, *command]) as start:
        first, *others = map(start, range(3))
        first.wait(PATIENCE)
        assert [*map(finish, [start(0), *others])] == [job.undisturbed(STEPS)] * 3


def test_a_death_in_the_last_step_leaves_nobody_behind(program):
    with ranks(3, program(faults=[[1, STEPS - 1, "after", KILL]])) as processes:
        assert [finish(processes[task]) for task in (0, 2)] == [job.undisturbed(STEPS)] * 2


@pytest.mark.slow
def test_a_frozen_rank_is_left_out_and_catches_up_when_it_wakes(program, tmp_path):
    wake = f"os.kill(int(Path({str(tmp_path)!r}, 'pid').read_text()), signal.SIGCONT)"
    freeze = (
        f"Path({str(tmp_path)!r}, 'pid').write_text(str(os.getpid()));"
        "os.kill(os.getpid(), signal.SIGSTOP)"
    )
    command = program(faults=[[2, 4, "after", freeze], [0, 8, "before", wake]], size_at=[12, 3])
    with ranks(3, command, RINGLEADER_LIVENESS_TIMEOUT="2") as processes:
        assert [*map(finish, processes)] == [job.undisturbed(STEPS)] * 3


def test_an_exception_ends_the_job_on_every_rank_with_its_text(program):
    with ranks(3, program(faults=[[1, 4, "before", "raise KeyError('no such row')"]])) as processes:
        for process in processes:
            out, err = process.communicate(timeout=PATIENCE)
            assert (process.returncode, out) == (1, "")
            assert "KeyError: 'no such row'" in err.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "faults",
    [
        [[1, 4, "before", AWAIT_FAILURE + RAISE], [3, 4, "before", KILL]],
        pytest.param(
            [[1, 4, "after", AWAIT_FAILURE + RAISE], [3, 4, "after", KILL]], marks=pytest.mark.slow
        ),
        [[1, 4, "after", AWAIT_DEPARTURE + RAISE]]
        + [[task, 4, "before", TERM] for task in (0, 2, 3)],
    ],
    ids=["after a death", "a step behind", "after a preemption"],
)
def test_an_exception_reaches_ranks_that_are_already_regrouping(program, faults):
    with ranks(4, program(faults=faults)) as processes:
        for process in processes[:3]:
            out, err = process.communicate(timeout=PATIENCE)
            assert (process.returncode, out) == (1, ""), err
            assert "KeyError: 'no such row'" in err.splitlines()[-1]


@pytest.mark.slow
def test_an_exception_in_a_rank_that_has_been_evicted_does_not_end_the_job(program, tmp_path):
    gone_on = f"Path({str(tmp_path)!r}, 'gone on')"
    hang = f"while not {gone_on}.exists(): time.sleep(0.01)\n"
    wake = f"{gone_on}.touch(); any(iter(world.should_regroup, None))"
    faults = [[2, 4, "before", hang + RAISE], *([task, 8, "before", wake] for task in (0, 1))]
    with ranks(3, program(faults=faults, size_at=[12, 3], timeout=2)) as processes:
        assert_outlived(processes, 2)
        out, err = processes[2].communicate(timeout=PATIENCE)
        assert out.strip() == job.undisturbed(STEPS) and "KeyError: 'no such row'" in err


@pytest.mark.slow
def test_a_short_timeout_does_not_cut_short_the_wait_for_a_restart(program):
    start = 'test "$RINGLEADER_RESTART_COUNT" = 0 || sleep 12; exec "$@"'
    command = ["sh", "-c", start, "sh", sys.executable]
    command += program(faults=[[1, 3, "before", KILL]], timeout=1)
    launcher = cli("run", "-n", 2, "--min-size", 2, "--max-restarts", 1, *command)
    assert results(launcher) == [job.undisturbed(STEPS)] * 2


@pytest.mark.slow
def test_a_short_timeout_does_not_cut_short_a_joiners_wait_for_a_long_step(program):
    long_step = "while not world.should_regroup(): time.sleep(0.01)\ntime.sleep(13)"
    command = program(faults=[[0, 3, "before", long_step]], size_at=[10, 2], timeout=1)
    with ranks(1, command) as [first]:
        address = psutil.Process(first.pid).environ()["RINGLEADER_CLUSTER"]
        with started([sys.executable, *command], RINGLEADER_JOIN=address) as joiner:
            assert [finish(first), finish(joiner)] == [job.undisturbed(STEPS)] * 2


def test_a_deadlock_is_not_tried_for_ever(program):
    faults = [[task, 2, "before", "world.recv(1 - task, timeout=0.05)"] for task in (0, 1)] * 9
    with ranks(2, program(faults=faults)) as processes:
        errors = [process.communicate(timeout=PATIENCE)[1] for process in processes]
    assert all("DeadlineExceededError" in error for error in errors)
    assert any("Step 2 failed 3 times among the same ranks" in error for error in errors)


def test_after_sigterm_a_rank_finishes_its_step_saves_and_leaves(program, tmp_path):
    with ranks(3, program(faults=[[0, 6, "before", TERM]], saves=True)) as processes:
        assert [*map(finish, processes[1:])] == [job.undisturbed(STEPS)] * 2
        assert processes[0].communicate(timeout=PATIENCE) == ("", "")
        assert processes[0].returncode == 128 + signal.SIGTERM
    assert rl.Checkpoint(tmp_path / "run").steps()[-1] == STEPS


@pytest.mark.slow
def test_the_last_ranks_save_and_the_job_resumes_on_another_number(program, tmp_path):
    faults = [[task, 6, "before", TERM] for task in range(3)]
    with ranks(3, program(faults=faults, saves=True)) as processes:
        assert [process.wait(PATIENCE) for process in processes] == [128 + signal.SIGTERM] * 3
    step, state = rl.Checkpoint(tmp_path / "run").restore()
    assert (step, job.summary(state)) == (7, job.undisturbed(7))
    with ranks(2, program(faults=[[0, 6, "before", "1 / 0"]] * 9, saves=True)) as processes:
        assert [*map(finish, processes)] == [job.undisturbed(STEPS)] * 2


@pytest.mark.slow
def test_a_rank_that_waits_for_a_majority_saves_on_sigterm(program, tmp_path):
    faults = [[1, 6, "before", KILL], [0, 6, "before", TERM]]
    with ranks(2, program(faults=faults, saves=True)) as processes:
        assert processes[0].wait(PATIENCE) == 128 + signal.SIGTERM
    assert rl.Checkpoint(tmp_path / "run").steps() == [6]


def test_the_next_rank_0_makes_the_save_that_a_dead_one_missed(program, tmp_path):
    saved = "while not options['checkpoint'].steps(): time.sleep(0.01)"
    faults = [[0, 9, "after", KILL], [1, 12, "before", saved]]
    with ranks(3, program(faults=faults, saves=True, checkpoint_every=10)) as processes:
        assert [*map(finish, processes[1:])] == [job.undisturbed(STEPS)] * 2
    assert rl.Checkpoint(tmp_path / "run").steps() == [10, STEPS]


def assert_outlived(processes, victim):
    others = [process for task, process in enumerate(processes) if task != victim]
    assert [*map(finish, others)] == [job.undisturbed(STEPS)] * len(others)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [KILL, TERM], ids=["kill", "term"])
@pytest.mark.parametrize(
    ("task", "point"), [(0, "report"), (0, "send"), (1, "receive"), (0, "save"), (1, "barrier")]
)
def test_it_outlives_a_rank_that_goes_between_steps(program, tmp_path, task, point, fault):
    with ranks(3, program(faults=[[task, None, point, fault]], saves=True)) as processes:
        assert_outlived(processes, task)
        assert processes[task].wait(PATIENCE) in (0, -signal.SIGKILL, 128 + signal.SIGTERM)
    assert (tmp_path / "fault-0").exists()
    assert rl.Checkpoint(tmp_path / "run").steps()[-1] == STEPS


@pytest.mark.slow
@pytest.mark.parametrize("fault", [KILL, TERM], ids=["kill", "term"])
@pytest.mark.parametrize("way", ["split", "async", "messages", "alone"])
def test_a_step_may_make_any_calls_or_none(program, way, fault):
    faults = [[0, 5, "after" if way == "alone" else "inside", fault]]
    with ranks(3, program(faults=faults, way=way)) as processes:
        assert_outlived(processes, 0)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["split", "async", "messages", "alone"])
def test_an_exception_reaches_ranks_that_make_any_calls_or_none(program, way):
    faults = [[1, 5, "after" if way == "alone" else "inside", "raise KeyError('no such row')"]]
    with ranks(3, program(faults=faults, way=way, steps=10**9)) as processes:
        for process in processes:
            assert "KeyError: 'no such row'" in process.communicate(timeout=PATIENCE)[1]


@pytest.mark.slow
def test_a_rank_whose_last_call_fails_does_not_wait_long_for_those_that_finished(program):
    last = "rl.Group.barrier = lambda *_, **__: {}"
    fails = last.format("exec('raise rl.errors.PeerLostError(str())')")
    faults = [[0, 9, "after", fails], [1, 9, "after", last.format(None)]]
    with ranks(2, program(faults=faults, saves=True)) as processes:
        assert_outlived(processes, None)


@pytest.mark.slow
def test_the_job_outlives_a_preempted_rank_that_gave_up_waiting_for_it(program):
    # Rank 1 goes on only once rank 0 has left by itself.
    saved = "while not options['checkpoint'].steps(): time.sleep(0.01)"
    faults = [[0, 6, "before", TERM], [1, 6, "after", saved]]
    with ranks(3, program(faults=faults, saves=True)) as processes:
        assert_outlived(processes, 0)


@pytest.mark.slow
@pytest.mark.parametrize("number", [STEPS - 2, STEPS - 1])
def test_a_rank_that_restarts_at_the_very_end_does_not_hold_the_job_up(program, number):
    command = program(faults=[[1, number, "after", KILL]])
    launcher = cli("run", "-n", 3, "--min-size", 2, "--max-restarts", 1, *command)
    assert set(results(launcher)) == {job.undisturbed(STEPS)}


def test_the_programs_own_handler_hears_of_a_sigterm_in_the_last_step():
    heard = []

    def step(world, state, number):
        signal.raise_signal(signal.SIGTERM)
        return [len(heard)]

    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        assert (rl.run_elastic(step, [], steps=1), heard) == ([0], [True])
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "faults"),
    [
        (3, [[0, 4, "before", "time.sleep(600)"]]),
        (3, [[0, 4, "after", "import ctypes; ctypes.PyDLL(None).sleep(600)"]]),
        pytest.param(
            4, [[0, 4, "before", "time.sleep(600)"], [3, 4, "before", KILL]], marks=pytest.mark.slow
        ),
    ],
    ids=["the leader", "with the GIL", "with a death"],
)
def test_a_rank_that_hangs_is_evicted(program, count, faults):
    with ranks(count, program(faults=faults, timeout=5)) as processes:
        assert [*map(finish, processes[1:3])] == [job.undisturbed(STEPS)] * 2


@pytest.mark.slow
def test_a_rank_that_asks_to_join_in_the_last_step_gets_the_last_state(program):
    asked = "while not world._lifetime.participant.has_join_requests: time.sleep(0.01)"
    faults = [
        [1, STEPS - 1, "before", KILL],
        *([task, STEPS - 1, "after", asked] for task in (0, 2)),
    ]
    launcher = cli("run", "-n", 3, "--min-size", 2, "--max-restarts", 1, *program(faults=faults))
    assert results(launcher) == [job.undisturbed(STEPS)] * 3
