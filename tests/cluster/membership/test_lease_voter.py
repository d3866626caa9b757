import pytest

import ringleader as rl
from ringleader.cluster.membership.lease_voter import restore, spell
from ringleader.cluster.membership.records import Member, Roster
from ringleader.cluster.membership.standing import Standing
from ringleader.cluster.rpc.handshake import random_id

FIRST = Roster("a", 0, "a", (Member("one", "x"), Member("two", "y")), committed=True)
ROSTERS = {"a": (FIRST, Roster("a", 1, "b", FIRST.members[:1]))}
# What version 1 stores for those. Every later release must read it.
STORED = "c eJzTkuFiTJRiTFTi4GLOz0sVYqwAsUrK84UYKzUYtYSAsgKMUoxJCHkA1lMIsw=="


def voter(annotation="", rosters=()):
    standing = Standing(Member("", ""), print)
    standing.rosters.update(rosters)
    restore(standing, "c", annotation)
    return standing


def test_rosters_come_back_from_the_annotation():
    assert voter(spell(voter(rosters=ROSTERS), "c")).rosters == voter(STORED).rosters == ROSTERS


@pytest.mark.parametrize("annotation", ["", "c", "c ???", "c AAAA", "c é", f"other{STORED[1:]}"])
def test_a_damaged_or_foreign_annotation_holds_nothing(annotation):
    assert voter(annotation).rosters == {}


def test_old_lineages_go_when_they_would_not_fit():
    def large(name):
        members = tuple(Member(str(rank), random_id()) for rank in range(2000))
        return (Roster(name, 0, name, members),)

    annotation = spell(voter(rosters={name: large(name) for name in "abcdef"}), "c")
    assert len(annotation) < 256 << 10 and "f" in (kept := voter(annotation).rosters)
    assert "a" not in kept


def test_a_bad_name_is_refused_before_anything_is_loaded(monkeypatch):
    monkeypatch.setenv("RINGLEADER_LEASE", "../secrets")
    with pytest.raises(rl.errors.InvalidArgumentError, match="NAMESPACE/NAME"):
        rl.init()
