"""A little of `make chaos`: the faults that need namespaces, and the bugs that it must find."""

import random

import pytest

from tests.chaos import faults, fleet
from tests.chaos.faults import LAYOUTS, NEED_HOSTS, inflict
from tests.chaos.fleet import Violation, fleet_of

pytestmark = pytest.mark.root


@pytest.mark.parametrize("layout", ["mixed", "grpc"])
def test_a_job_outlasts_each_kind_of_partition(layout):
    rng = random.Random(layout)
    with fleet_of(*LAYOUTS[layout]) as ranks:
        for fault in (*NEED_HOSTS, faults.kill_during_a_regroup):
            assert "again" in inflict(ranks, fault, rng)


@pytest.mark.parametrize(
    ("bug", "layout", "fault", "symptom"),
    [
        ("partial-sums", "shm", faults.kill_a_minority, "a wrong result"),
        ("deaf-to-losses", "shm", faults.freeze_a_minority, "a hang"),
        ("minority-rules", "tcp", faults.cut_off_a_host, "a split"),
    ],
)
def test_a_planted_bug_is_found(bug, layout, fault, symptom, monkeypatch):
    rng = random.Random(0)
    with fleet_of(*LAYOUTS[layout], bug) as ranks, pytest.raises(Violation, match=symptom):
        monkeypatch.setattr(fleet, "PATIENCE", 10)
        for _ in range(20):
            inflict(ranks, fault, rng)
