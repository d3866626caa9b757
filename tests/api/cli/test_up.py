import os
import re
import signal

from tests.harness.processes import RINGLEADER, started
from tests.harness.waiting import PATIENCE


def test_it_says_how_each_worker_ended_but_not_those_that_it_stops():
    with started([*RINGLEADER, "up", "-n", 3]) as up:
        text = "".join(up.stdout.readline() for _ in range(11))
        pids = [*map(int, re.findall(r"pid (\d+)", text))]
        for task, number, news in [
            (1, signal.SIGKILL, "was killed by signal 9 (Killed); workers up: 2 of 3"),
            (0, signal.SIGTERM, "exited with status 0; workers up: 1 of 3"),
        ]:
            os.kill(pids[task], number)
            name = f"/job:worker/replica:0/task:{task} (pid {pids[task]})"
            assert up.stderr.readline() == f"ringleader: {name} {news}\n"
        up.send_signal(signal.SIGINT)
        assert (up.wait(PATIENCE), up.stderr.read()) == (0, "")
