"""The records of membership, to and from their protobuf form."""

from typing import Any

from ringleader.cluster.membership.records import Claim, Kind, Member, Notice, Report, Roster
from ringleader.core.errors import InvalidArgumentError
from ringleader.proto import membership_pb2

SERVICE = membership_pb2.DESCRIPTOR.services_by_name["Membership"]


def encode_report(report: Report) -> membership_pb2.Report:
    """Encode a report."""
    return membership_pb2.Report(
        incarnation=report.incarnation,
        claims=[claim._asdict() for claim in report.claims],
        held=report.held,
        unreachable=report.unreachable,
        rosters=map(_encode_roster, report.rosters),
    )


def decode_report(message: membership_pb2.Report) -> Report:
    """Invert `encode_report`."""
    return Report(
        message.incarnation,
        tuple(Claim(c.lineage, c.roster, c.applying, c.min_size) for c in message.claims),
        dict(message.held),
        frozenset(message.unreachable),
        tuple(map(_decode_roster, message.rosters)),
    )


def encode_notice(notice: Notice) -> membership_pb2.Notice:
    """Encode a notice, with its roster's members only if the task is to hold them."""
    kind, roster, earlier = notice
    if kind not in (Kind.OFFER, Kind.COMMIT):
        roster = roster._replace(members=())
    return membership_pb2.Notice(
        kind=kind.name, roster=_encode_roster(roster), earlier=map(_encode_roster, earlier)
    )


def decode_notice(message: membership_pb2.Notice) -> Notice:
    """Invert `encode_notice`."""
    if not 0 <= message.kind < len(Kind):
        raise InvalidArgumentError(f"there is no notice of kind {message.kind}")
    earlier = tuple(map(_decode_roster, message.earlier))
    return Notice(Kind(message.kind), _decode_roster(message.roster), earlier)


def _encode_roster(roster: Roster) -> membership_pb2.Roster:
    members = [member._asdict() for member in roster.members]
    fields: dict[str, Any] = roster._asdict() | {"members": members}
    return membership_pb2.Roster(**fields)


def _decode_roster(message: membership_pb2.Roster) -> Roster:
    members = tuple(Member(member.task, member.incarnation) for member in message.members)
    return Roster(message.lineage, message.epoch, message.id, members, message.committed)
