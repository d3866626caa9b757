"""The rules of membership, mostly through the seeded simulation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ringleader.cluster.config.moves import Move
from ringleader.cluster.membership.leader import LeaderState
from ringleader.cluster.membership.member import MemberState, Slot
from ringleader.cluster.membership.messages import (
    LeaderAction,
    LeaderMessage,
    MemberId,
    Membership,
    NoReport,
)
from tests.harness.planted import planted
from tests.simulation import scale
from tests.simulation.jobs import storm

TASKS = ("a", "b", "c")


def membership(epoch, tasks, committed):
    return Membership("job", epoch, str(epoch), tuple(MemberId(t, t) for t in tasks), committed)


def voter(task, *messages):
    state = MemberState(MemberId(task, task), lambda _: None)
    for message in messages:
        state.on_message(message)
    return state


def decide(states, absence=NoReport.UNREACHABLE):
    leader_state = LeaderState([TASKS], TASKS, lambda: "new")
    for task in TASKS:
        leader_state.on_disconnect(task, absence)
    for task, state in states.items():
        leader_state.on_report(task, state.report(first=True))
    return [(task, message.action) for task, message in leader_state.decide()], leader_state.blocked


def test_an_aborted_proposal_does_not_let_an_evicted_task_take_over():
    proposal = LeaderMessage(
        LeaderAction.PROPOSE, membership(2, "ac", False), (membership(1, "a", True),)
    )
    states = {task: voter(task, proposal) for task in "bc"}
    states["c"].request(Slot("job"), 1)
    messages, blocked = decide(states)
    assert (
        not messages
        and "epoch 1 went on without it" in blocked["c"].reason
        and blocked["c"].tasks == ["a"]
    )


def test_a_refusal_does_not_show_that_a_proposal_was_never_committed():
    proposal = LeaderMessage(
        LeaderAction.PROPOSE, membership(1, "a", False), (membership(0, "abc", True),)
    )
    states = {task: voter(task, proposal) for task in "bc"}
    for state in states.values():
        state.request(Slot("job"), 1)
    messages, blocked = decide(states, NoReport.DEAD)
    assert not messages and blocked["b"].tasks == ["a"]


def test_a_stale_proposal_of_a_later_epoch_does_not_hide_a_task_that_is_waiting():
    running = membership(1, "ab", True)
    states = {task: voter(task, LeaderMessage(LeaderAction.COMMIT, running)) for task in "ab"}
    for state in states.values():
        state.slots.append(Slot("job", membership=running))
    states["c"] = voter("c", LeaderMessage(LeaderAction.PROPOSE, membership(2, "abc", False)))
    states["c"].request(Slot(), 0)
    assert decide(states)[0] == [
        ("a", LeaderAction.JOIN_REQUESTED),
        ("b", LeaderAction.JOIN_REQUESTED),
    ]


def test_a_task_counts_only_once_it_knows_of_a_move():
    running = LeaderMessage(LeaderAction.COMMIT, membership(1, "ab", True))
    states = {task: voter(task, running) for task in "ab"}
    leader_state = LeaderState([TASKS], TASKS, lambda: "new")
    moves = {"c": Move(1, "elsewhere")}
    states["a"].learn(moves)
    for task, state in states.items():
        state.request(Slot("job"), 1)
        leader_state.on_report(task, state.report(first=True))
    assert leader_state.decide() == [("b", moves)] and leader_state.decide() == []
    states["b"].on_message(moves)
    leader_state.on_report("b", states["b"].report())
    assert [message.action for _, message in leader_state.decide()] == [LeaderAction.PROPOSE] * 2


@pytest.mark.parametrize(
    "seeds", [range(50), pytest.param(range(50, 300), marks=pytest.mark.seeds)], ids=str
)
def test_groups_form_one_line_under_faults_and_are_whole_after_healing(seeds):
    for seed in seeds:
        assert storm(seed).is_whole


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        ("commit-without-majority", "a minority formed a group"),
        ("trust-restarted-voters", "has two memberships|second successor|side by side"),
        ("no-member-in-common", "second successor"),
        ("evict-the-slow", "was only slow"),
        ("reservations-never-end", "after healing"),
        ("ignore-join-requests", "after healing"),
        ("one-rank-evicts", "was only slow"),
        ("wait-for-the-hung", "still waited for"),
        ("unlisted-like-listed", "unlisted task"),
        ("remember-the-dead", "is remembered"),
        ("deaf-to-moves", "after healing"),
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
    assert many.idle_messages <= few.idle_messages
    assert many.start_messages < 1.2 * few.start_messages
    assert many.regroup_messages < 1.2 * few.regroup_messages
