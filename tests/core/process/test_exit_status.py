import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys
from ringleader.core.process import exit_status

unclosed = open(sys.argv[1], "w")
unclosed.write("buffered")
atexit.register(print, "a later handler", file=sys.stdout)
atexit.register(lambda: print("still heard", file=sys.stderr, flush=True))
atexit.register(exit_status.fail, KeyError("unread"))
"""


def run(tmp_path, ending):
    command = [sys.executable, "-c", PROGRAM + ending, tmp_path / "file"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(("ending", "status"), [("", 120), ("sys.exit(0)", 120), ("1 / 0", 1)])
def test_the_process_fails_and_the_rest_of_its_exit_runs(tmp_path, ending, status):
    ended = run(tmp_path, ending)
    assert ended.returncode == status
    assert ended.stderr.endswith("KeyError: 'unread'\nstill heard\n")
    assert ended.stdout == "a later handler\n"
    assert (tmp_path / "file").read_text() == "buffered"


@pytest.mark.parametrize(
    "ending",
    [
        "sys.stderr.close()",
        "sys.stderr = None",
        "def runner():\n try: 1 / 0\n except Exception as e: sys.last_value = e\nrunner()",
    ],
)
def test_it_fails_without_a_stderr_and_after_an_exception_that_was_caught(tmp_path, ending):
    assert run(tmp_path, ending).returncode == 120
