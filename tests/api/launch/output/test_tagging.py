"""The output of `ringleader run`, on pipes, files and terminals that are in trouble or not."""

import contextlib
import os
import pty
import resource
import select
import signal
import subprocess

import psutil
import pytest

from ringleader.launch.output.spool import MEMORY_BYTES, Spool
from tests.harness.processes import RINGLEADER, hear, python, started, tell
from tests.harness.waiting import PATIENCE


def run(source, ranks=1):
    return [*RINGLEADER, "run", "-n", str(ranks), *python(source)]


@contextlib.contextmanager
def on_a_terminal(command):
    """Give functions that type, and that return the output up to some text."""
    ours, theirs = pty.openpty()

    def until(ending):
        text = b""
        while not text.endswith(ending):
            assert select.select([ours], [], [], PATIENCE)[0], text
            text += os.read(ours, 1)
        return text.replace(b"\r\n", b"\n")

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as launcher:
        try:
            yield lambda keys: os.write(ours, keys), until
            assert launcher.wait(PATIENCE) == 0
        finally:
            launcher.kill()
            os.close(ours)
            os.close(theirs)


def test_prompts_show_on_a_terminal():
    source = "name = input('Name? ')\nbreakpoint()\nprint('bye')"
    with on_a_terminal(run(source)) as (press, until):
        assert until(b"? ") == b"[0] Name? "
        press(b"ada\n")
        until(b"[0] (Pdb) ")
        press(b"p name.upper()\n")
        assert b"'ADA'" in until(b"[0] (Pdb) ")
        press(b"c\n")
        until(b"bye")


def test_a_progress_bar_is_redrawn_and_keeps_off_other_lines():
    source = r"""
        import os, termios
        mode = termios.tcgetattr(0)
        mode[3] &= ~termios.ECHO
        termios.tcsetattr(0, termios.TCSANOW, mode)
        for stream, text in [(2, "\r1%"), (2, "\r2%"), (1, "log\n"), (2, "\r3%\r"), (2, "\nend")]:
            os.write(stream, text.encode())
            input()
    """
    with on_a_terminal(run(source)) as (press, until):
        for shown in [b"[0] 1%", b"\r[0] 2%", b"\n[0] log\n", b"[0] 3%", b"\r\n[0] end"]:
            assert until(shown[-3:].replace(b"og\n", b"g\r\n")) == shown
            press(b"\n")


@pytest.mark.slow
def test_a_prompt_shows_in_a_pipe():
    with started(run("print(input('Name? '))")) as launcher:
        assert launcher.stdout.read(10) == "[0] Name? "
        assert launcher.communicate("ada\n", PATIENCE) == ("ada\n", "")


def test_lines_that_are_written_in_pieces_stay_whole():
    lines = subprocess.check_output(run("for i in range(3000): print('a', i, 'z')", 3), text=True)
    expected = [f"[{rank}] a {i} z" for rank in range(3) for i in range(3000)]
    assert sorted(lines.splitlines()) == sorted(expected)


FLOOD = """
import sys
for i in range({}):
    print(f"{{i:0999}}")
print("done", file=sys.stderr)
"""


@pytest.mark.parametrize(
    "redirect",
    ["| true", *(pytest.param(r, marks=pytest.mark.slow) for r in (">/dev/full", ">&-"))],
)
def test_the_job_outlasts_its_output(redirect):
    command = ["bash", "-o", "pipefail", "-c", f'"$@" {redirect}', "bash", *run(FLOOD.format(99))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0 and "[0] done\n" in result.stderr
    lost = "ringleader: 99396 bytes of standard output could not be written"
    assert (lost in result.stderr) == ("full" in redirect) and "Traceback" not in result.stderr


def test_lines_are_written_when_there_is_room_again(tmp_path):
    command = ["sh", "-c", f'exec "$@" >{tmp_path}/log', "sh"]
    source = "import sys; print('up', file=sys.stderr); print(input()); input(); print('more')"
    with started([*command, *run(source)]) as launcher:
        assert launcher.stderr.readline() == "[0] up\n"
        before = resource.prlimit(launcher.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(launcher.pid, resource.RLIMIT_FSIZE, (6, before[1]))
        tell(launcher, "a long line")
        assert "cannot write standard output" in launcher.stderr.readline()
        resource.prlimit(launcher.pid, resource.RLIMIT_FSIZE, before)
        assert launcher.communicate("\n", PATIENCE) == ("", "")
    assert (tmp_path / "log").read_text() == "[0] a long line\n[0] more\n"


@pytest.mark.slow
@pytest.mark.parametrize("count", [6_000, 200_000])
def test_a_stalled_reader_holds_up_nothing_and_loses_nothing(count):
    with started(run("print(input()); input()" + FLOOD.format(count) + "input()")) as launcher:
        tell(launcher)
        hear(launcher)
        before = psutil.Process(launcher.pid).memory_info().rss
        tell(launcher)
        assert launcher.stderr.readline() == "[0] done\n"
        assert psutil.Process(launcher.pid).memory_info().rss - before < 5 * MEMORY_BYTES
        tell(launcher)
        assert launcher.wait(PATIENCE) == 0
        assert [int(line[4:]) for line in launcher.stdout] == list(range(count))


@pytest.mark.slow
def test_a_stalled_reader_does_not_hold_up_a_second_signal():
    source = "import signal; signal.signal(15, signal.SIG_IGN)" + FLOOD.format(200) + "input()"
    with started(run(source)) as launcher:
        assert launcher.stderr.readline() == "[0] done\n"
        launcher.terminate()
        assert "passed SIGTERM on" in launcher.stderr.readline()
        launcher.terminate()
        assert launcher.wait(PATIENCE) == 128 + signal.SIGTERM
        assert "could not be written" in launcher.stderr.read()


@pytest.mark.slow
def test_up_serves_whatever_becomes_of_its_output():
    with started(["sh", "-c", 'exec "$@" >/dev/full', "sh", *RINGLEADER, "up", "-n", 1]) as up:
        assert "cannot write standard output" in up.stderr.readline()
        up.terminate()
        assert up.wait(PATIENCE) == 0


def test_a_spool_keeps_its_order_through_its_file():
    spool, data = Spool(), os.urandom(3 * MEMORY_BYTES)
    taken, step = bytearray(), MEMORY_BYTES // 4
    for start in range(0, len(data), step):
        assert spool.append(data[start : start + step])
        taken += (piece := spool.peek(step // 2 + 1))
        spool.remove(len(piece))
    assert len(spool) == len(data) - len(taken)
    assert taken + spool.as_file().read() == data
    spool.clear()
