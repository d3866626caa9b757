"""What a deadline says of the ranks that have not come."""

import re

import pytest

from ringleader.collective.health import diagnosis
from tests.harness.groups import ranks_of
from tests.harness.processes import finish, hear, rank_processes, tell
from tests.harness.waiting import PATIENCE, eventually


def is_waiting(group):
    return eventually(lambda: group._communicator.mesh.status().pending)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_deadline_says_which_call_each_late_rank_is_in(transport):
    with ranks_of(5, transport) as ranks:
        splits = ranks.results(lambda g: g.split(0))
        ranks.results(lambda g: [g.all_reduce(1.0) for _ in range(3)])
        elsewhere = ranks.start(lambda g: splits[3].barrier(), [3])
        ranks.start(lambda g: g.recv(0, tag=7), [2])
        ranks.start(lambda g: g.all_reduce(1.0), [1])
        for group in (ranks.groups[1], ranks.groups[2], splits[3]):
            is_waiting(group)
        (error,) = ranks.errors(lambda g: g.all_reduce(1.0, timeout=0.2), [0])
        headline, two, three, four = str(error).split("\n")
        assert re.findall(r"rank (\d)", headline) == ["0", "2", "3", "4"]
        assert "rank 2 is in recv(src=0, tag=7)" in two
        assert (
            "rank 3 is in call 1 (barrier()) in another group (color 0 of split 1 of epoch 0)"
            in three
        )
        assert "rank 4 is in no call" in four and "call 4 (all_reduce(float64[], op=sum))" in four
        for split in splits:
            split.close()
        assert elsewhere[0].exception(PATIENCE)


def test_in_a_large_group_it_follows_the_chain_to_a_rank_that_is_no_neighbour(monkeypatch):
    monkeypatch.setattr(diagnosis, "_MAX_ASKED", 10)
    with ranks_of(11, "tcp") as ranks:
        others = [rank for rank in range(1, 11) if rank != 5]
        ranks.start(lambda g: g.barrier(), others)
        for rank in others:
            is_waiting(ranks.groups[rank])
        (error,) = ranks.errors(lambda g: g.barrier(timeout=0.5), [0])
        assert re.findall(r"\n  rank (\d+) is in no call", str(error)) == ["5"]


def test_a_message_that_never_comes_shows_what_the_sender_is_doing():
    with ranks_of(2) as ranks:
        ranks.start(lambda g: g.barrier(), [1])
        is_waiting(ranks.groups[1])
        (error,) = ranks.errors(lambda g: g.recv(1, timeout=0.2), [0])
        assert "rank 1 is in call 1 (barrier())" in str(error)


@pytest.mark.slow
def test_a_late_rank_is_placed_in_its_program_or_said_to_be_busy_and_later_hears_why():
    source = """
        import ctypes
        world = rl.init()
        print("ready")
        [input, input, lambda: ctypes.PyDLL(None).read(0, ctypes.c_buffer(1), 1)][world.rank]()
        try:
            world.barrier(timeout=0.5)
            world.barrier()
        except TimeoutError as error:
            print(error)
    """
    with rank_processes(3, source) as ranks:
        assert [hear(rank) for rank in ranks] == ["ready"] * 3
        tell(ranks[0])
        told = finish(ranks[0])
        assert "rank 1 is in no call, at <string>:6" in told
        assert "rank 2 is alive, but too busy to answer: it may hold the GIL" in told
        tell(ranks[1])
        assert "rank 0 (/job:worker/replica:0/task:0) waited 0.5 s" in finish(ranks[1])
