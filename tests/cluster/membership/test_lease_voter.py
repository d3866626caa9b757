import pytest

import ringleader as rl
from ringleader.cluster.membership.lease_voter import dump, load
from ringleader.cluster.membership.member import MemberState
from ringleader.cluster.membership.messages import MemberId, Membership
from ringleader.cluster.rpc.handshake import random_id

FIRST = Membership("a", 0, "a", (MemberId("one", "x"), MemberId("two", "y")), committed=True)
HISTORIES = {"a": (FIRST, Membership("a", 1, "b", FIRST.members[:1]))}
# What version 1 stores for those. Every later release must read it.
STORED = "c eJzTkuFiTJRiTFTi4GLOz0sVYqwAsUrK84UYKzUYtYSAsgKMUoxJCHkA1lMIsw=="


JOINED = {"a": (FIRST._replace(unlisted=(("two", "10.0.0.2:2222"),)),)}
STORED_WITH_ADDRESS = "c eJzTMuJiTJRiTFTi4GLOz0sVYqwAsUrK84UYKzUYjUQgbF5DAz0QNLIyAgIA+4oJ2g=="


def voter(annotation="", memberships=()):
    state = MemberState(MemberId("", ""), print)
    state.histories.update(memberships)
    load(state, "c", annotation)
    return state


def test_memberships_come_back_from_the_annotation():
    assert (
        voter(dump(voter(memberships=HISTORIES), "c")).histories
        == voter(STORED).histories
        == HISTORIES
    )


def test_the_address_of_a_task_that_joined_comes_back_too():
    assert voter(dump(voter(memberships=JOINED), "c")).histories == JOINED
    assert voter(STORED_WITH_ADDRESS).histories == JOINED


@pytest.mark.parametrize("annotation", ["", "c", "c ???", "c AAAA", "c é", f"other{STORED[1:]}"])
def test_a_damaged_or_foreign_annotation_holds_nothing(annotation):
    assert voter(annotation).histories == {}


def test_old_histories_go_when_they_would_not_fit():
    def large(name):
        members = tuple(MemberId(str(rank), random_id()) for rank in range(2000))
        return (Membership(name, 0, name, members),)

    annotation = dump(voter(memberships={name: large(name) for name in "abcdef"}), "c")
    assert len(annotation) < 256 << 10 and "f" in (kept := voter(annotation).histories)
    assert "a" not in kept


def test_a_bad_name_is_refused_before_anything_is_loaded(monkeypatch):
    monkeypatch.setenv("RINGLEADER_LEASE", "../secrets")
    with pytest.raises(rl.errors.InvalidArgumentError, match="NAMESPACE/NAME"):
        rl.init()
