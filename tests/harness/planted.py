"""Bugs to plant in the product, to show that the simulation and the chaos test would find them."""

import contextlib
from unittest import mock

from ringleader.cluster.election.vote import Election
from ringleader.cluster.membership import leader
from ringleader.cluster.membership.change import MembershipChange
from ringleader.cluster.membership.leader import LeaderState
from ringleader.cluster.membership.member import MemberState
from ringleader.cluster.membership.messages import MemberReport
from ringleader.collective.group import Group
from ringleader.collective.mesh.mesh_state import MeshState
from ringleader.errors import PeerLostError

_all_reduce = Group.all_reduce


def _partial_sum(group, x, *arguments, **options):
    try:
        return _all_reduce(group, x, *arguments, **options)
    except PeerLostError:
        return x


def _always(value):
    return lambda *_: value


BUGS = {
    "commit-without-majority": [(LeaderState, "_is_majority", _always(True))],
    "trust-restarted-voters": [(MembershipChange, "knows_history", True)],
    "no-member-in-common": [(MembershipChange, "_is_abandoned", _always(True))],
    "evict-the-slow": [
        (
            MembershipChange,
            "_must_wait_for",
            lambda self, member: (
                isinstance(self.reports[member.task], MemberReport)
                and self._may_have_slot(member)
                and member.task not in self.requesters
            ),
        )
    ],
    "reservations-never-end": [(MemberState, "on_disconnect", _always(None))],
    "ignore-join-requests": [(MembershipChange, "has_join_requests", _always(False))],
    "one-rank-evicts": [
        (
            MembershipChange,
            "_may_evict",
            lambda self, *_: any(s.timed_out for r in self.requesters.values() for s in r.slots),
        )
    ],
    "wait-for-the-hung": [(MembershipChange, "_may_evict", _always(False))],
    "unlisted-like-listed": [(MembershipChange, "_listed", property(lambda self: self.world))],
    "remember-the-dead": [(LeaderState, "_forget_departed", _always(None))],
    "deaf-to-moves": [(leader, "merge", _always([]))],
    "partial-sums": [(Group, "all_reduce", _partial_sum)],
    "deaf-to-losses": [(MeshState, "stream_ended", _always([]))],
    "minority-rules": [
        (Election, "_has_quorum", _always(True)),
        (LeaderState, "_is_majority", _always(True)),
        (MembershipChange, "_no_quorum", _always(None)),
        (MembershipChange, "knows_history", True),
    ],
}


@contextlib.contextmanager
def planted(name):
    with contextlib.ExitStack() as patches:
        for patch in BUGS[name] if name else ():
            patches.enter_context(mock.patch.object(*patch))
        yield
