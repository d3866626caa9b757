"""The backoff between restarts."""

import re
import time

import pytest

from ringleader.launch.job.restarts import Restarts
from tests.api.launch.job.jobs import await_news
from tests.harness.processes import RINGLEADER, started
from tests.harness.waiting import PATIENCE


def test_each_rank_backs_off_by_itself_and_starts_over_after_a_good_run(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    restarts = Restarts(12)

    def delay(rank, lifetime):
        clock[0] += lifetime
        restarts.schedule(rank, "")
        began = clock[0]
        while restarts.take_due() != [rank]:
            clock[0] += 0.25
        return clock[0] - began

    assert [delay(0, 9) for _ in range(9)] == [0, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert [delay(0, 10), delay(0, 1), delay(1, 1)] == [0, 0.5, 0]
    assert not restarts.are_left


@pytest.mark.parametrize("flags", ["", "--min-size 1"])
def test_a_signal_ends_the_wait_for_a_restart(flags):
    command = [*RINGLEADER, "run", "-n", 1, "--max-restarts", 9, *flags.split(), "false"]
    with started(command) as launcher:
        await_news(launcher, " in 1 s (3 of 9 restarts)")
        launcher.terminate()
        assert launcher.wait(PATIENCE) == 143
        assert not re.search("[5-9] of 9", launcher.stderr.read())
