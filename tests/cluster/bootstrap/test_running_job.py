"""RINGLEADER_JOIN, in real processes."""

import contextlib
import json

import pytest

import ringleader as rl
from ringleader.errors import DeadlineExceededError, InvalidArgumentError, UnauthenticatedError
from tests.harness.certificates import Authority, variables
from tests.harness.processes import (
    RINGLEADER,
    addresses,
    cli,
    finish,
    frozen,
    hear,
    python,
    rank_processes,
    servers,
    started,
    tell,
)
from tests.harness.waiting import PATIENCE

# Says the tasks of each group that it is in, and obeys one line of input at a time.
PUPPET = """
    import sys, time, ringleader as rl
    world = rl.init()
    def regroup(size):
        global world
        world = world.regroup(size)
        show()
    def show():
        print(*world.all_gather_object(world.tasks[world.rank].replace("/replica:0", "")))
    show()
    for line in sys.stdin:
        try:
            exec(line)
        except rl.errors.RingleaderError as error:
            print(type(error).__name__, error)
"""
WORKERS = [f"/job:worker/task:{index}" for index in range(3)]


@pytest.fixture
def join():
    with contextlib.ExitStack() as running:
        yield lambda address, **others: running.enter_context(
            started(python(PUPPET), RINGLEADER_JOIN=address, **others)
        )


def regroup(members, joiners=(), size=None):
    for member in members:
        tell(member, f"regroup({size or len(members) + len(joiners)})")
    (answer,) = {hear(process) for process in (*members, *joiners)}
    return answer.split()


def status(address):
    return {t["name"]: t for t in json.loads(cli("status", "--json", address).stdout)["tasks"]}


@pytest.mark.slow
def test_a_joiner_outlives_its_contact_and_the_leader_and_is_forgotten_when_it_dies(join):
    with rank_processes(3, PUPPET) as ranks:
        assert [hear(rank).split() for rank in ranks] == [WORKERS] * 3
        first = join(ranks.addresses[0], RANK="0", WORLD_SIZE="7")
        *listed, name = regroup(ranks, [first])
        assert listed == WORKERS and name.startswith("/job:joined/task:")
        tell(first, "print(world.rank, world.leader)")
        rank, leader = hear(first).split()
        assert (rank, leader[-1]) == ("3", "0")

        ranks[0].kill()
        assert regroup([*ranks[1:], first]) == [*WORKERS[1:], name]
        *_, (full_name, shown) = status(ranks.addresses[1]).items()
        assert full_name.replace("/replica:0", "") == name and shown["alive"]

        second = join(f"{ranks.addresses[0]},{shown['address']}")
        assert len(names := set(regroup([*ranks[1:], first], [second]))) == 4
        first.kill()
        tell(second, "world.barrier()")
        assert f"{full_name} at {shown['address']}" in hear(second)
        assert set(regroup([*ranks[1:], second])) == names - {name}
        assert len(tasks := status(ranks.addresses[1])) == 4 and full_name not in tasks
        assert [finish(each) for each in (*ranks[1:], second)] == [""] * 3


@pytest.mark.slow
def test_a_joiner_that_was_frozen_and_forgotten_comes_back(join):
    with rank_processes(1, PUPPET, RINGLEADER_LIVENESS_TIMEOUT="2") as ranks:
        hear(ranks[0])
        joiner = join(ranks.addresses[0])
        both = regroup(ranks, [joiner])
        with frozen(joiner.pid):
            assert regroup(ranks) == WORKERS[:1]
            assert len(status(ranks.addresses[0])) == 1
        assert regroup([*ranks, joiner]) == both


def test_a_joiner_ends_when_the_job_does(join):
    with rank_processes(2, PUPPET) as ranks:
        joiner = join(ranks.addresses[1])
        for rank in ranks:
            hear(rank)
            tell(rank, "any(iter(world.should_regroup, None))")
        assert [*map(finish, ranks)] == ["", ""]
    out, err = joiner.communicate(timeout=PATIENCE)
    assert not out and "UnavailableError: the job ended before it let this task in" in err


def test_a_joiner_is_in_no_first_group(join):
    with rank_processes(2, "input()\n" + PUPPET.replace("\n    ", "\n")) as ranks:
        joiner = join(ranks.addresses[0])
        tell(ranks[0])
        tell(ranks[1])
        assert [hear(rank).split() for rank in ranks] == [WORKERS[:2]] * 2
        assert len(regroup(ranks, [joiner])) == 3


def test_under_a_launcher_a_joiner_outlives_every_listed_task(join):
    source = """
        import os, ringleader as rl
        world = rl.init()
        if os.environ["RINGLEADER_RESTART_COUNT"] == "0":
            print(os.environ["RINGLEADER_CLUSTER"])
            world = world.regroup(2)
            world.all_gather_object("first")
            world.barrier()
            os._exit(1)
        world.all_gather_object("restarted")
    """
    command = [*RINGLEADER, "run", "-n", 1, "--min-size", 1, "--max-restarts", 1, *python(source)]
    with started(command, RINGLEADER_TOKEN="t") as launcher:
        joiner = join(hear(launcher).split()[-1], RINGLEADER_TOKEN="t")
        _, name = hear(joiner).split()
        tell(joiner, "world.barrier(); world.barrier()")
        assert hear(joiner).startswith("PeerLostError")
        assert regroup([joiner], size=2) == ["restarted", name]
        assert launcher.wait(PATIENCE) == 0


@pytest.mark.slow
def test_a_certificate_must_be_the_authoritys_and_name_the_joiners_address(join, tmp_path):
    authority = Authority(tmp_path)
    good = variables(authority.issue())
    with rank_processes(1, PUPPET, **good) as ranks:
        hear(ranks[0])
        foreign = variables(Authority(tmp_path / "other").issue())
        for files in (
            foreign | {"RINGLEADER_TLS_CA": authority.path},
            variables(authority.issue("elsewhere", ["elsewhere"])),
        ):
            _, err = join(ranks.addresses[0], **files).communicate(timeout=PATIENCE)
            assert (
                "UnauthenticatedError" in (said := err.splitlines()[-1]) and "certificate" in said
            )
        assert len(regroup(ranks, [join(ranks.addresses[0], **good)])) == 2


def test_wrong_credentials_are_refused_at_once(monkeypatch):
    with servers(1, token="secret") as (spec, _):
        monkeypatch.setenv("RINGLEADER_JOIN", spec.address(spec.tasks[0]))
        for token, error in [("guess", "wrong token"), (None, "no token")]:
            with pytest.raises(UnauthenticatedError, match=f"^RINGLEADER_JOIN: .*{error}"):
                rl.init(token=token, timeout=None)


def test_it_says_when_no_job_answers(monkeypatch):
    with addresses(1) as (address,):
        monkeypatch.setenv("RINGLEADER_JOIN", address)
        with pytest.raises(DeadlineExceededError, match=f"no running job .*{address}: .*refused"):
            rl.init(timeout=0.5)


@pytest.mark.parametrize("text", ["nowhere", ",", "127.0.0.1:0"])
def test_a_bad_address_is_refused(monkeypatch, text):
    monkeypatch.setenv("RINGLEADER_JOIN", text)
    with pytest.raises(InvalidArgumentError, match="^RINGLEADER_JOIN: "):
        rl.init()
