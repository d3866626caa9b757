import pytest

from ringleader.cluster.membership import messages
from ringleader.cluster.membership.records import Claim, Kind, Member, Notice, Report, Roster
from ringleader.errors import InvalidArgumentError
from ringleader.proto import membership_pb2

FIRST = Roster("a", 0, "a", (Member("one", "x"), Member("two", "y")), committed=True)
SECOND = Roster("a", 1, "b", FIRST.members[:1])


def test_a_report_and_an_offer_survive_the_wire():
    report = Report("x", (Claim("a", "b", False, 2),), {"a": "b"}, frozenset(["two"]), (FIRST,))
    assert messages.decode_report(messages.encode_report(report)) == report
    offer = Notice(Kind.OFFER, SECOND, (FIRST,))
    assert messages.decode_notice(messages.encode_notice(offer)) == offer


def test_an_unknown_notice_is_refused():
    with pytest.raises(InvalidArgumentError, match="kind 9"):
        messages.decode_notice(membership_pb2.Notice(kind=9))
