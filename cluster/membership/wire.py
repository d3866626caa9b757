"""The membership messages, to and from their protobuf form."""

import functools
from typing import Any

from ringleader.cluster.config import moves
from ringleader.cluster.config.moves import Moves
from ringleader.cluster.membership.messages import (
    LeaderAction,
    LeaderMessage,
    MemberId,
    MemberReport,
    Membership,
    SlotReport,
)
from ringleader.core.errors import InvalidArgumentError
from ringleader.proto import membership_pb2

SERVICE = membership_pb2.DESCRIPTOR.services_by_name["Membership"]
# A leader sends every task the same few memberships, and hears them from each. Converting them
# anew for each task would be most of its work in a large cluster.
_CACHED = 4


def encode_report(report: MemberReport) -> membership_pb2.MemberReport:
    """Encode a task's report."""
    return membership_pb2.MemberReport(
        incarnation=report.incarnation,
        slots=[slot._asdict() for slot in report.slots],
        accepted=report.accepted,
        unreachable=report.unreachable,
        memberships=map(_encode, report.memberships),
        moves=moves.encode(report.moves),
    )


def decode_report(proto: membership_pb2.MemberReport) -> MemberReport:
    """Invert `encode_report`."""
    return MemberReport(
        proto.incarnation,
        tuple(
            SlotReport(s.history, s.membership, s.requesting, s.min_size, s.timed_out)
            for s in proto.slots
        ),
        dict(proto.accepted),
        frozenset(proto.unreachable),
        tuple(map(_decode, proto.memberships)),
        moves.decode(proto.moves),
    )


def encode_message(message: LeaderMessage | Moves) -> membership_pb2.LeaderMessage:
    """Encode a leader's message, with the members only if the task is to store them."""
    if not isinstance(message, LeaderMessage):
        return membership_pb2.LeaderMessage(moves=moves.encode(message))
    return _encode_action(message)


def decode_message(proto: membership_pb2.LeaderMessage) -> LeaderMessage | Moves:
    """Invert `encode_message`."""
    if proto.moves:
        return moves.decode(proto.moves)
    if not 0 <= proto.action < len(LeaderAction):
        raise InvalidArgumentError(f"there is no leader action {proto.action}")
    earlier = tuple(map(_decode, proto.earlier))
    return LeaderMessage(LeaderAction(proto.action), _decode(proto.membership), earlier)


@functools.lru_cache(_CACHED)
def _encode_action(message: LeaderMessage) -> membership_pb2.LeaderMessage:
    action, membership, earlier = message
    if action not in (LeaderAction.PROPOSE, LeaderAction.COMMIT):
        membership = membership._replace(members=(), unlisted=())
    return membership_pb2.LeaderMessage(
        action=action.name, membership=_encode(membership), earlier=map(_encode, earlier)
    )


def _encode(membership: Membership) -> dict[str, Any]:
    members = [each._asdict() for each in membership.members]
    return membership._asdict() | {"members": members, "unlisted": dict(membership.unlisted)}


def _decode(proto: membership_pb2.MembershipDef) -> Membership:
    return _parse(proto.SerializeToString(deterministic=True))


@functools.lru_cache(_CACHED)
def _parse(data: bytes) -> Membership:
    proto = membership_pb2.MembershipDef.FromString(data)
    members = tuple(MemberId(member.task, member.incarnation) for member in proto.members)
    unlisted = tuple(sorted(proto.unlisted.items()))
    return Membership(proto.history, proto.epoch, proto.id, members, proto.committed, unlisted)
