"""The rules of membership, through the seeded simulation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.planted import planted
from tests.simulation import scale
from tests.simulation.jobs import storm

# In these an evicted task once took over, because an offer had replaced the roster that it lacked.
REGRESSIONS = [414, 807, 1947, 2354]


@pytest.mark.parametrize("seeds", [range(150), range(150, 300), REGRESSIONS], ids=str)
def test_groups_form_one_line_under_faults_and_are_whole_after_healing(seeds):
    for seed in seeds:
        assert storm(seed).is_whole


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        ("commit-without-majority", "a minority formed a group"),
        ("trust-restarted-voters", "has two rosters|second successor"),
        ("no-member-in-common", "second successor"),
        ("evict-the-slow", "was only slow"),
        ("offers-never-lapse", "after healing"),
        ("nobody-knocks", "after healing"),
    ],
)
def test_the_simulation_catches_a_planted_bug(bug, symptom):
    with planted(bug), pytest.raises(AssertionError, match=symptom):
        for seed in range(1000):
            storm(seed)


def test_a_seed_replays_alike_in_any_process():
    def story(hash_seed):
        return subprocess.check_output(
            [sys.executable, "-m", "tests.simulation", "--replay", "9"],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[3],
            text=True,
        )

    assert story("1") == (told := story("2")) and "epoch 1" in told


def test_256_members_settle_and_each_costs_no_more_than_one_of_16():
    few, many = scale.measure(16), scale.measure(256)
    assert many.heartbeat_messages < 2.2
    assert many.start_messages < 1.2 * few.start_messages
