"""A little of `make chaos`: the faults that need namespaces, and the bugs that it must find."""

import random

import pytest

from tests.chaos import faults, fleet, training_faults
from tests.chaos.faults import LAYOUTS, NEED_HOSTS, inflict
from tests.chaos.fleet import Violation, fleet_of
from tests.chaos.job import jobs_of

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


@pytest.mark.parametrize("training", ["numpy", pytest.param("torch", marks=pytest.mark.peers)])
def test_training_ends_as_an_undisturbed_run_does(training):
    rng = random.Random(training)
    with jobs_of(training) as job_of, job_of(*LAYOUTS["mixed"]) as job:
        for fault in (
            faults.cut_off_a_host,
            training_faults.kill_a_rank_as_it_sends_the_state,
            training_faults.preempt_every_rank,
            training_faults.join_and_leave,
        ):
            inflict(job, fault, rng)
        assert job.finish() < 1e-9


@pytest.mark.parametrize(
    ("bug", "training"),
    [
        ("step-applied-twice", "numpy"),
        ("samples-dropped", "numpy"),
        # "failed-step-not-undone" shows only if a kill lands after `forward`, which takes luck.
        pytest.param("optimizer-not-restored", "torch", marks=pytest.mark.peers),
    ],
)
def test_a_bug_planted_in_training_is_found(bug, training):
    rng = random.Random(0)
    with jobs_of(training) as job_of, job_of(*LAYOUTS["shm"], bug) as job:
        for _ in range(3):
            inflict(job, faults.kill_a_minority, rng)
        with pytest.raises(Violation, match="a wrong state"):
            job.finish()
