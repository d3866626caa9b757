import pytest

from ringleader.cluster.config.moves import Move
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.messages import (
    LeaderAction,
    LeaderMessage,
    MemberId,
    MemberReport,
    Membership,
    SlotReport,
)
from ringleader.errors import InvalidArgumentError
from ringleader.proto import membership_pb2

FIRST = Membership("a", 0, "a", (MemberId("one", "x"), MemberId("two", "y")), committed=True)
SECOND = Membership("a", 1, "b", FIRST.members[:1])


def test_a_report_and_a_proposal_survive_the_wire():
    report = MemberReport(
        "x", (SlotReport("a", "b", False, 2),), {"a": "b"}, frozenset(["two"]), (FIRST,)
    )
    assert wire.decode_report(wire.encode_report(report)) == report
    proposal = LeaderMessage(LeaderAction.PROPOSE, SECOND, (FIRST,))
    assert wire.decode_message(wire.encode_message(proposal)) == proposal


def test_moves_and_unlisted_members_survive_the_wire():
    moves, joined = {"one": Move(2**62, "h:1")}, FIRST._replace(unlisted=(("two", "h:2"),))
    slot = SlotReport("a", "", True, 1, timed_out=True)
    report = MemberReport("x", (slot,), {}, frozenset(), (joined,), moves)
    assert wire.decode_report(wire.encode_report(report)) == report
    assert wire.decode_message(wire.encode_message(moves)) == moves


def test_an_unknown_action_is_refused():
    with pytest.raises(InvalidArgumentError, match="action 9"):
        wire.decode_message(membership_pb2.LeaderMessage(action=9))
