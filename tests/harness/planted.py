"""Bugs to plant in the product, to show that the simulation and the chaos test would find them."""

import contextlib
from unittest import mock

from ringleader.cluster.election.vote import Election
from ringleader.cluster.membership.records import Report
from ringleader.cluster.membership.registrar import Registrar
from ringleader.cluster.membership.standing import Standing
from ringleader.cluster.membership.succession import Succession
from ringleader.collective.group import Group
from ringleader.collective.mesh import Mesh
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
    "commit-without-majority": [(Registrar, "_is_majority", _always(True))],
    "trust-restarted-voters": [(Succession, "is_well_informed", True)],
    "no-member-in-common": [(Succession, "_is_abandoned", _always(True))],
    "evict-the-slow": [
        (
            Succession,
            "_is_expected",
            lambda self, member: (
                isinstance(self.sightings[member.task], Report)
                and self._is_seated(member)
                and member.task not in self.applicants
            ),
        )
    ],
    "offers-never-lapse": [(Standing, "hang_up", _always(None))],
    "nobody-knocks": [(Succession, "is_knocking", _always(False))],
    "partial-sums": [(Group, "all_reduce", _partial_sum)],
    "deaf-to-losses": [(Mesh, "_judge", _always(None))],
    "minority-rules": [
        (Election, "_has_quorum", _always(True)),
        (Registrar, "_is_majority", _always(True)),
        (Succession, "_quorum_problem", _always("")),
        (Succession, "is_well_informed", True),
    ],
}


@contextlib.contextmanager
def planted(name):
    with contextlib.ExitStack() as patches:
        for patch in BUGS[name] if name else ():
            patches.enter_context(mock.patch.object(*patch))
        yield
