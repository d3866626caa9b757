"""Which ranks `ringleader run --min-size` kills, once a group has gone on without them."""

import signal
import subprocess

import pytest

from tests.api.launch.job.jobs import command, launchers, outcome, run
from tests.harness.processes import RINGLEADER, hear, is_gone

slow = pytest.mark.slow
BRISK = {"RINGLEADER_LIVENESS_TIMEOUT": "2"}
FREEZE = "os.kill(os.getpid(), signal.SIGSTOP)"
HOLD_THE_GIL = "import ctypes; ctypes.PyDLL(None).pause()"


def job(fault, size, min_size=1):
    """Rank 1 has the fault, and the job ends when it has all its ranks again."""
    return f"""
        world = rl.init()
        if not life:
            world.barrier()
            if task == 1:
                {fault}
            try:
                world.barrier(timeout=1)
            except rl.errors.DeadlineExceededError:
                world = grow(world.regroup({min_size}, evict=True), {size})
        print(life, world.size)
    """


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("signal.pause()", "is stuck at <string>:"),
        pytest.param(FREEZE, "is frozen", marks=slow),
        pytest.param(HOLD_THE_GIL, "is stuck, and may hold the GIL", marks=slow),
    ],
)
def test_a_stuck_rank_is_killed_with_its_children_and_replaced(fault, why):
    child = "import subprocess; print(subprocess.Popen(['sleep', '99']).pid)"
    source = job(f"{child}; {fault}", 2)
    status, lines, errors = run("-n 2 --min-size 1 --max-restarts 1", source, **BRISK)
    (pid,) = (line for line in lines if line.count(" ") == 1)
    assert (status, sorted({*lines} - {pid})) == (0, ["[0] 0 2", "[1] 1 2"]), errors
    assert f"killing rank 1, which {why}" in errors and is_gone(int(pid.split()[1]))


@slow
@pytest.mark.parametrize("fault", ["signal.pause()", FREEZE])
def test_it_is_replaced_even_if_the_others_are_too_few_to_go_on(fault):
    source = job(fault, 2, min_size=2)
    status, lines, errors = run("-n 2 --min-size 2 --max-restarts 1", source, **BRISK)
    assert (status, lines) == (0, ["[0] 0 2", "[1] 1 2"]), errors


@slow
def test_a_frozen_rank_that_is_needed_is_replaced_before_any_call_times_out():
    source = f"""
        world = rl.init()
        if not life:
            world.barrier()
            if task == 1:
                {FREEZE}
            world = outlast_a_loss(world)
        print(life, world.size)
    """
    with launchers(3, "--min-size 3 --max-restarts 1", source, **BRISK) as hosts:
        results = [outcome(host)[:2] for host in hosts]
    assert results == [(0, ["[0] 0 3"]), (0, ["[1] 1 3"]), (0, ["[2] 0 3"])]


@slow
def test_a_hosts_only_rank_is_replaced():
    with launchers(3, "--min-size 2 --max-restarts 1", job(FREEZE, 3), **BRISK) as hosts:
        results = [outcome(host)[:2] for host in hosts]
    assert results == [(0, ["[0] 0 3"]), (0, ["[1] 1 3"]), (0, ["[2] 0 3"])]


def left_out(fault, then):
    """Rank 0 goes on alone for longer than the launcher takes to judge rank 1."""
    return f"""
        import time
        world = rl.init()
        pids = world.all_gather(os.getpid())
        if task:
            {fault}
        else:
            world = outlast_a_loss(world)
            {then}
        print(life, world.size)
    """


@slow
def test_with_no_restart_left_a_frozen_rank_may_wake_and_rejoin():
    wake = "time.sleep(4); os.kill(pids[1], signal.SIGCONT); world = grow(world, 2)"
    source = left_out(f"{FREEZE}; world = outlast_a_loss(world)", wake)
    assert run("-n 2 --min-size 1", source, **BRISK) == (0, ["[0] 0 2", "[1] 0 2"], "")


@slow
def test_a_rank_that_waits_to_rejoin_is_spared():
    wake = "os.kill(pids[1], signal.SIGCONT); time.sleep(5); world = grow(world, 2)"
    source = left_out(f"{FREEZE}; world = outlast_a_loss(world)", wake)
    flags = "-n 2 --min-size 1 --max-restarts 1"
    assert run(flags, source, **BRISK) == (0, ["[0] 0 2", "[1] 0 2"], "")


@slow
def test_a_rank_that_has_closed_its_group_is_spared():
    source = left_out("world.close(); time.sleep(5)", "time.sleep(4)")
    assert run("-n 2 --min-size 1 --max-restarts 1", source) == (0, ["[0] 0 1", "[1] 0 2"], "")


@slow
def test_a_rank_that_ctrl_z_has_made_late_is_spared():
    source = """
        import time
        world = rl.init()
        world.barrier()
        if task:
            print("working")
            # Its work takes seven seconds of its own time.
            for _ in range(70):
                time.sleep(0.1)
        try:
            world.barrier(timeout=8)
        except (rl.errors.DeadlineExceededError, rl.errors.PeerLostError):
            world = grow(world.regroup(evict=True), 2)
        print(life, world.size)
    """
    arguments = [*RINGLEADER, *command("-n 2 --min-size 1 --max-restarts 1", source)]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(arguments, text=True, process_group=0, **pipes) as process:
        try:
            assert hear(process) == "[1] working"
            process.send_signal(signal.SIGTSTP)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(9)
            process.send_signal(signal.SIGCONT)
            assert outcome(process) == (0, ["[0] 0 2", "[1] 0 2"], "")
        finally:
            process.kill()
