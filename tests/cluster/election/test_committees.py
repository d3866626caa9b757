import pytest

from ringleader.cluster.election import committees
from ringleader.cluster.election.committees import CommitteeElection
from tests.simulation import scale
from tests.simulation.elections import Simulation


@pytest.fixture
def small_committees(monkeypatch):
    """Have three members in each, and a long promise of 3 s, so that faults reach every case."""
    monkeypatch.setattr(committees, "VOTERS_AT_FULL_SPEED", 3)
    monkeypatch.setattr(committees, "_MIN_SLOWDOWN", 16)


def storm(seed):
    simulation = Simulation(seed, [4, 6, 7, 9][seed % 4])
    simulation.rejecting = seed % 3 == 0
    simulation.heal()
    for _ in range(30):
        simulation.run(simulation.rng.choice([0.05, 0.3, 1, 2, 5]))
        simulation.misbehave()
    return simulation


def test_one_leader_at_most_under_faults_and_one_after_healing(small_committees):
    for seed in range(40):
        simulation = storm(seed)
        simulation.heal()
        simulation.run(20)
        (leader,) = simulation.leaders()
        assert set(simulation.known_leaders().values()) == {leader}, f"seed {seed}"


@pytest.mark.parametrize("level", ["_general", "_committee"])
def test_the_simulation_catches_a_leader_with_one_lease(small_committees, monkeypatch, level):
    monkeypatch.setattr(
        CommitteeElection, "is_elected", lambda e, now: getattr(e, level).is_elected(now)
    )
    with pytest.raises(AssertionError, match="lead at once"):
        for seed in range(100):
            storm(seed)


@pytest.mark.parametrize("size", [17, 33, 50])
def test_any_minority_may_die_even_the_whole_of_the_leaders_committee(size):
    for seed in range(5):
        simulation = Simulation(seed, size)
        simulation.heal()
        simulation.run(5)
        general = simulation.elections["n0"]._general
        names = simulation.rng.sample(simulation.names, size)
        names.sort(key=general.is_colleague, reverse=True)
        for name in names[: (size - 1) // 2]:
            simulation.kill(name)
        simulation.run(10)
        (leader,) = simulation.leaders()
        assert set(simulation.known_leaders().values()) == {leader}
        simulation.kill(leader)
        simulation.kill(next(iter(simulation.elections)))
        simulation.run(10)
        assert not simulation.leaders()


def test_a_leader_that_thaws_does_not_disturb_its_successor():
    for seed in range(10):
        simulation = Simulation(seed, 40)
        simulation.heal()
        simulation.run(5)
        simulation.freeze("n0", 2)
        simulation.run(1.99)
        (successor,) = simulation.leaders()
        for _ in range(50):
            simulation.run(0.02)
            assert set(simulation.known_leaders().values()) <= {successor, None}
            assert simulation.leaders() == [successor]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "limit"), [(256, 2), (1024, 3)])
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_large_cluster_soon_has_a_new_leader(size, limit, fault):
    cluster = scale.CostlyElection(0, size)
    cluster.heal()
    cluster.wait_for(cluster.leaders)
    cluster.run(2 * cluster.timing.promise)
    assert cluster.replace_leader(fault) <= limit
