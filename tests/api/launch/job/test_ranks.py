"""What `ringleader run` does with signals, and with the processes that its ranks start."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.api.launch.job.jobs import await_news
from tests.harness.processes import RINGLEADER, cli, hear, is_gone, python, started, tell
from tests.harness.waiting import PATIENCE, eventually

slow = pytest.mark.slow

# Rank 0 saves when it has had a signal and then a line of input. It needs its helper for that.
SAVER = """
import os, signal, subprocess, sys
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
woken, wake = os.pipe()
for name in ("TERM", "INT", "HUP", "USR1", "USR2"):
    signal.signal(signal.Signals["SIG" + name], lambda number, _: os.write(wake, bytes([number])))
print("ready")
print("got", os.read(woken, 1)[0])
if os.environ["RANK"] != "0":
    sys.exit(3)
input()
print(helper.communicate("saved")[0])
os.close(wake)
assert not os.read(woken, 1), "a signal came twice"
"""


@contextlib.contextmanager
def saving(number, script='exec "$@"', flags="-n 1", shell="sh"):
    """Give a launcher whose ranks have all had the signal."""
    rank = [shell, "-c", script, shell, *python(SAVER)]
    with started([*RINGLEADER, "run", *flags.split(), *rank]) as launcher:
        ranks = range(int(flags.split()[1]))
        assert all(hear(launcher).endswith("ready") for _ in ranks)
        launcher.send_signal(number)
        assert all(hear(launcher).endswith(f"got {number:d}") for _ in ranks)
        yield launcher


def assert_saves(launcher, number):
    out, errors = launcher.communicate("\n", PATIENCE)
    assert out == "[0] saved\n" and "twice" not in errors, errors
    assert launcher.returncode == (
        0 if number in (signal.SIGUSR1, signal.SIGUSR2) else 128 + number
    )


@pytest.mark.parametrize(
    "name", ["SIGTERM", "SIGUSR1", *(pytest.param(n, marks=slow) for n in ("SIGINT", "SIGHUP"))]
)
def test_a_signal_goes_to_the_rank_and_not_to_its_helpers(name):
    with saving(signal.Signals[name]) as launcher:
        assert_saves(launcher, signal.Signals[name])


@pytest.mark.parametrize("shell", [pytest.param("sh", marks=slow), "bash"])
@pytest.mark.parametrize(
    ("number", "script"),
    [
        (signal.SIGTERM, '"$@" | cat; echo next'),
        (signal.SIGTERM, """exec 3<&0; "$@" <&3 & trap 'kill $!; wait' TERM; wait"""),
        pytest.param(signal.SIGTERM, 'exec 3<&0; "$@" <&3 & wait', marks=slow),
        pytest.param(signal.SIGTERM, """sh -c '"$@"; echo next' sh "$@"; echo next""", marks=slow),
        pytest.param(signal.SIGINT, '"$@"; exit', marks=slow),
        pytest.param(signal.SIGUSR2, 'sleep 99 & "$@"; kill $!', marks=slow),
    ],
)
def test_a_signal_reaches_the_program_in_a_shell_script(number, script, shell):
    with saving(number, script, shell=shell) as launcher:
        assert_saves(launcher, number)


@slow
def test_a_program_may_outlive_a_script_that_exits_at_the_signal():
    with saving(signal.SIGTERM, 'exec 3<&0; trap exit TERM; "$@" <&3 & wait') as launcher:
        assert_saves(launcher, signal.SIGTERM)


@slow
@pytest.mark.parametrize("flags", ["", "--max-restarts 1", "--min-size 2 --max-restarts 1"])
def test_a_rank_takes_its_time_though_another_fails_meanwhile(flags):
    with saving(signal.SIGTERM, flags=f"-n 2 {flags}") as launcher:
        await_news(launcher, "rank 1 exited with status 3")
        with pytest.raises(subprocess.TimeoutExpired):
            launcher.wait(8)
        assert_saves(launcher, signal.SIGTERM)


def test_a_second_signal_kills_and_says_so():
    with saving(signal.SIGTERM) as launcher:
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGINT)
        await_news(launcher, "killing the ranks that are left after a second signal, SIGINT: 0")
        assert launcher.wait(PATIENCE) == 143
        assert not any(process.is_running() for process in family)


@slow
def test_a_hang_up_is_no_second_signal():
    with saving(signal.SIGHUP) as launcher:
        launcher.send_signal(signal.SIGHUP)
        assert_saves(launcher, signal.SIGHUP)


@slow
def test_a_rank_that_will_not_stop_after_a_failure_is_killed_aloud():
    result = cli("run", "-n", 2, "sh", "-c", "trap '' TERM; [ $RANK = 0 ] && exit 4; sleep 99")
    assert result.returncode == 4 and "left 5 s after SIGTERM: 1" in result.stderr


FAMILY = """
import os, signal, subprocess
child = subprocess.Popen(["sleep", "99"], start_new_session=True, env={})
daemon = subprocess.check_output("setsid sleep 99 >&- & echo $!", shell=True, text=True)
print(os.getpid(), os.getppid(), child.pid, daemon.strip())
print(input())
"""


@contextlib.contextmanager
def family():
    """Give a launcher that can be suspended, and the pids of all that its one rank started."""
    command = [*RINGLEADER, "run", "-n", "1", "sh", "-c", f"{shlex.join(python(FAMILY))}; true"]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, process_group=0, **pipes) as launcher:
        try:
            yield launcher, [int(pid) for pid in hear(launcher).split()[1:]]
        finally:
            launcher.kill()


def suspend(launcher, pids):
    launcher.send_signal(signal.SIGTSTP)
    assert os.WSTOPSIG(os.waitpid(launcher.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    eventually(lambda: all(psutil.Process(pid).status() == "stopped" for pid in pids))


@pytest.mark.parametrize("suspended", [False, pytest.param(True, marks=slow)])
def test_nothing_outlives_a_killed_launcher(suspended):
    with family() as (launcher, pids):
        assert len(pids) == 4
        if suspended:
            suspend(launcher, pids)
        launcher.kill()
        eventually(lambda: all(map(is_gone, pids)))


def test_ctrl_z_stops_everything_until_fg_and_all_ends_with_the_rank():
    with family() as (launcher, pids):
        for _ in range(2):
            suspend(launcher, pids)
            launcher.send_signal(signal.SIGCONT)
            eventually(lambda: all(psutil.Process(pid).status() != "stopped" for pid in pids))
        tell(launcher, "awake")
        assert (hear(launcher), launcher.wait(PATIENCE)) == ("[0] awake", 0)
        assert all(map(is_gone, pids))


@slow
def test_ctrl_z_stops_the_workers_of_up():
    command = [*RINGLEADER, "up", "-n", "1"]
    with subprocess.Popen(command, text=True, process_group=0, stdout=subprocess.PIPE) as up:
        try:
            pid = next(int(m[1]) for line in up.stdout if (m := re.search(r"pid (\d+)", line)))
            suspend(up, [pid])
            up.terminate()
            up.send_signal(signal.SIGCONT)
            assert up.wait(PATIENCE) == 0 and is_gone(pid)
        finally:
            up.kill()


@slow
def test_after_a_signal_nobody_waits_for_a_rank_that_has_no_group_to_join():
    source = """
        import os, signal, ringleader as rl
        stopped = []
        signal.signal(signal.SIGTERM, lambda *_: stopped.append(1))
        world = rl.init()
        if world.rank:
            os._exit(3)
        world = world.regroup()
        while not world.should_regroup():
            pass
        print("knocked")
        while not stopped:
            world.barrier()
    """
    flags = ["-n", 2, "--min-size", 1, "--max-restarts", 1]
    with started([*RINGLEADER, "run", *flags, *python(source)]) as launcher:
        assert hear(launcher) == "[0] knocked"
        launcher.terminate()
        assert launcher.wait(PATIENCE) == 143


@slow
def test_a_command_that_cannot_be_run_is_a_failed_rank(tmp_path):
    (script := tmp_path / "script").write_text(f"#!{sys.executable}-absent\n")
    script.chmod(0o755)
    result = cli("run", "-n", 1, script)
    assert result.returncode == 126 and "cannot run" in result.stderr
