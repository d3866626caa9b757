"""The rules of membership, mostly through the seeded simulation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ringleader.cluster.membership.records import Absence, Kind, Member, Notice, Roster
from ringleader.cluster.membership.registrar import Registrar
from ringleader.cluster.membership.standing import Seat, Standing
from tests.harness.planted import planted
from tests.simulation import scale
from tests.simulation.jobs import storm

TASKS = ("a", "b", "c")


def roster(epoch, tasks, committed):
    return Roster("job", epoch, str(epoch), tuple(Member(t, t) for t in tasks), committed)


def voter(task, *notices):
    standing = Standing(Member(task, task), lambda _: None)
    for notice in notices:
        standing.hear(notice)
    return standing


def decide(standings):
    registrar = Registrar([TASKS], TASKS, lambda: "new")
    for task in TASKS:
        registrar.lose(task, Absence.SILENT)
    for task, standing in standings.items():
        registrar.hear(task, standing.report(first=True))
    return [(task, notice.kind) for task, notice in registrar.decide()], registrar.holdups


def test_an_offer_that_came_to_nothing_does_not_let_an_evicted_task_take_over():
    offer = Notice(Kind.OFFER, roster(2, "ac", False), (roster(1, "a", True),))
    standings = {task: voter(task, offer) for task in "bc"}
    standings["c"].apply(Seat("job"), 1)
    notices, holdups = decide(standings)
    assert not notices and "epoch 1 went on without it" in holdups["c"]


def test_a_stale_offer_of_a_later_epoch_does_not_hide_a_task_that_is_waiting():
    running = roster(1, "ab", True)
    standings = {task: voter(task, Notice(Kind.COMMIT, running)) for task in "ab"}
    for standing in standings.values():
        standing.seats.append(Seat("job", roster=running))
    standings["c"] = voter("c", Notice(Kind.OFFER, roster(2, "abc", False)))
    standings["c"].apply(Seat(), 0)
    assert decide(standings)[0] == [("a", Kind.KNOCK), ("b", Kind.KNOCK)]


@pytest.mark.parametrize(
    "seeds", [range(50), pytest.param(range(50, 300), marks=pytest.mark.slow)], ids=str
)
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
@pytest.mark.slow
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


@pytest.mark.slow
def test_256_members_settle_and_each_costs_no_more_than_one_of_16():
    few, many = scale.measure(16), scale.measure(256)
    assert many.heartbeat_messages < 2.2
    assert many.start_messages < 1.2 * few.start_messages
    assert many.failover_messages < 1.2 * few.failover_messages
