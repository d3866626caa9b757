"""Ranks that met at one address, and are restarted one at a time."""

import contextlib

import pytest

from benchmarks import namespaces
from ringleader.cluster.config.address import hold_port
from tests.cluster.bootstrap.test_running_job import PUPPET, WORKERS, regroup, status
from tests.harness.processes import finish, frozen, hear, python, started, tell
from tests.harness.waiting import PATIENCE


@contextlib.contextmanager
def met(count, command, source="RINGLEADER_RENDEZVOUS", **variables):
    """Gives a function that starts a rank."""
    with contextlib.ExitStack() as running:
        port = hold_port(running)
        if source == "MASTER_ADDR":
            variables |= {source: "localhost", "MASTER_PORT": str(port)}
        else:
            variables |= {source: f"127.0.0.1:{port}"}
        yield lambda rank, **others: running.enter_context(
            started(command, RANK=str(rank), WORLD_SIZE=str(count), **variables, **others)
        )


def start_all(start, count):
    ranks = [*map(start, range(count))]
    assert [hear(rank).split() for rank in ranks] == [WORKERS[:count]] * count
    return ranks


def kill(process):
    process.kill()
    process.wait(PATIENCE)


def own_address(process):
    tell(process, "print(world._lifetime.participant._plane.control_plane.address)")
    return hear(process)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["MASTER_ADDR", pytest.param("RINGLEADER_RENDEZVOUS", marks=pytest.mark.slow)]
)
def test_every_rank_is_restarted_in_turn_and_keeps_its_vote(source):
    with met(3, python(PUPPET), source) as start:
        ranks = start_all(start, 3)
        for index in (1, 0, 2):
            kill(ranks.pop(index))
            # From the second time on, this takes the vote of a rank that has moved.
            assert len(regroup(ranks)) == 2
            restarted = start(index)
            assert regroup_when_asked(ranks, restarted) == WORKERS
            ranks.insert(index, restarted)
        where = [*map(own_address, ranks)]
        assert [(t["address"], t["alive"]) for t in status(where[1]).values()] == [
            (address, True) for address in where
        ]
        assert [*map(finish, ranks)] == [""] * 3


def regroup_when_asked(members, joiner):
    for member in members:
        tell(member, "while not world.should_regroup(): time.sleep(0.02)")
    return regroup(members, [joiner])


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 1])
def test_a_restart_gives_a_lone_survivor_its_majority_back(index):
    with met(2, python(PUPPET)) as start:
        ranks = start_all(start, 2)
        kill(ranks.pop(index))
        assert regroup(ranks, [start(index)]) == WORKERS[:2]


@pytest.mark.slow
def test_two_ranks_come_back_together_and_a_task_that_joined_finds_them():
    with met(5, python(PUPPET)) as start:
        ranks = [*map(start, range(5))]
        assert len({hear(rank) for rank in ranks}) == 1
        ranks.append(start(9, RINGLEADER_JOIN=own_address(ranks[0])))
        everyone = regroup(ranks[:5], ranks[5:])
        kill(ranks[0]), kill(ranks[1])
        assert regroup(ranks[2:], [start(1), start(0)]) == everyone


@pytest.mark.root
def test_ranks_come_back_on_other_hosts_and_a_task_joins_from_one():
    with namespaces.hosts(3) as hosts, contextlib.ExitStack() as running:

        def start(host, **variables):
            command = hosts[host].command(*python(PUPPET))
            return running.enter_context(started(command, RINGLEADER_TOKEN="t", **variables))

        job = {"WORLD_SIZE": "2", "MASTER_ADDR": hosts[0].ip, "MASTER_PORT": "29500"}
        ranks = start_all(lambda rank: start(rank, RANK=str(rank), **job), 2)
        for index, host in [(1, 2), (0, 0)]:
            kill(ranks[index])
            ranks[index] = start(host, RANK=str(index), **job)
            assert regroup([ranks[1 - index]], [ranks[index]]) == WORKERS[:2]
            assert own_address(ranks[index]).startswith(f"{hosts[host].ip}:")
        joiner = start(1, RINGLEADER_JOIN=own_address(ranks[1]))
        assert len(regroup(ranks, [joiner])) == 3
        assert own_address(joiner).startswith(f"{hosts[1].ip}:")


@pytest.mark.slow
def test_a_living_rank_keeps_its_task_and_a_frozen_one_loses_it():
    with met(3, python(PUPPET), RINGLEADER_LIVENESS_TIMEOUT="2") as start:
        *others, old = start_all(start, 3)
        with frozen(old.pid):
            regroup(others)
            _, err = start(1).communicate(timeout=PATIENCE)
            assert "AlreadyExistsError" in err and "is running as rank 1" in err
            new = start(2)
            assert regroup(others, [new]) == WORKERS
        tell(old, "regroup(1)")
        said = hear(old)
        assert said.startswith("AlreadyExistsError") and f"restarted at {own_address(new)}" in said
        assert regroup([*others, new]) == WORKERS
