"""The life of links and the root cause of a failure, mostly through the seeded simulation."""

import pytest

from ringleader.cluster.rpc.channels import Peer
from ringleader.collective.mesh.mesh_state import GRACE, Detach, Dial, MeshState
from ringleader.core.encoding import encode_error
from ringleader.errors import AbortedError
from ringleader.proto.data_plane_pb2 import GoAway, Hello
from tests.simulation.meshes import planted, storm

PEERS = [Peer(f"host{n}", alias=f"task{n}") for n in range(3)]


def test_the_invariants_hold():
    for seed in range(200):
        storm(seed)


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        ("blame-the-closed-link", "false root cause"),
        ("departures-are-losses", "false root cause"),
        ("failed-dials-are-losses", "false root cause"),
        ("fail-under-slower-ranks", "ended on only some ranks"),
        ("endless-grace", "hangs|waited"),
    ],
)
def test_the_simulation_catches_a_planted_bug(bug, symptom):
    with planted(bug), pytest.raises(AssertionError, match=symptom):
        for seed in range(1000):
            storm(seed)


def test_a_rank_that_failed_and_exited_is_not_blamed_by_one_that_is_still_forming():
    state = MeshState(2, PEERS)
    state.need_link(Hello.COLLECTIVE, 1)
    goaway = GoAway(error=encode_error(AbortedError("rank 0 gave up")), formed=True)
    assert state.stream_ended(1, goaway, 0) == []
    state.stream_ended(1, PEERS[1].lost(), 0)
    state.tick(GRACE)
    assert str(state.failure) == "rank 0 gave up"


def test_a_rank_past_the_last_call_lets_a_slower_one_finish_it():
    fast, slow = MeshState(1, PEERS), MeshState(2, PEERS)
    fast.formed()
    slow.formed()
    fast.stream_ended(0, GoAway(calls=5), 0)
    (leave,) = fast.reached(6, finished=5)
    slow.stream_ended(1, leave.goaway, 0)
    assert slow.reached(5, finished=4) == [] and not slow.failure
    slow.reached(5, finished=5)
    assert str(slow.failure) == "rank 0 (task0) left the group after 5 of its collectives"


def test_a_rank_that_cannot_be_dialled_is_lost_once_it_waits_for_us():
    state = MeshState(0, PEERS)

    def fail_to_dial(now):
        state.negotiated(Hello.MESSAGES, 1, None)
        state.stream_ended(1, PEERS[1].lost(), now)
        return state.tick(now + GRACE)

    state.need_link(Hello.MESSAGES, 1)
    assert fail_to_dial(0) == [Detach(1, for_good=True)] and not state.failure
    assert state.accepted(Hello.CALL_BACK, 1) == [Dial(Hello.MESSAGES, 1)]
    fail_to_dial(1)
    assert state.failure.tasks == ["task1"]


@pytest.mark.parametrize("last_words", [None, GoAway(error=encode_error(AbortedError("why")))])
def test_a_closed_link_waits_for_the_last_stream_to_its_rank_and_no_longer(last_words):
    state = MeshState(0, PEERS)
    for purpose in (Hello.COLLECTIVE, Hello.MESSAGES):
        state.need_link(purpose, 1)
        state.negotiated(purpose, 1, object())
    state.link_closed(1, 0, 0)
    state.stream_ended(1, lost := PEERS[1].lost(), 0)
    assert not state.failure
    state.stream_ended(1, last_words or lost, 0)
    assert str(state.failure) == ("why" if last_words else str(lost))
