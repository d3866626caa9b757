import pytest

from ringleader.cluster.election.vote import Election
from tests.simulation.elections import TIMING, Simulation


def settled(seed, size):
    simulation = Simulation(seed, size)
    simulation.heal()
    simulation.run(3)
    return simulation


def storm(seed, election=Election):
    simulation = Simulation(seed, [1, 2, 3, 3, 4, 5, 5, 7][seed % 8], election)
    simulation.heal()
    for _ in range(30):
        simulation.run(simulation.rng.choice([0.05, 0.3, 1, 2]))
        simulation.misbehave()
    return simulation


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_one_leader_at_most_under_faults_and_one_after_healing(first_seed):
    for seed in range(first_seed, first_seed + 100):
        simulation = storm(seed)
        simulation.heal()
        simulation.run(8)
        (leader,) = simulation.leaders()
        assert set(simulation.known_leaders().values()) == {leader}, f"seed {seed}"


class Forgetful(Election):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._recovered_at -= TIMING.promise


class Faithless(Election):
    def _may_grant(self, request, now):
        self._promised_until = 0
        return super()._may_grant(request, now)


@pytest.mark.parametrize("broken", [Forgetful, Faithless])
def test_the_simulation_catches_a_broken_rule(broken):
    with pytest.raises(AssertionError, match="lead at once"):
        for seed in range(400):
            storm(seed, broken)


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_a_cold_start_elects_the_preferred_task_without_waiting_out_a_promise(size):
    simulation = Simulation(0, size)
    simulation.heal()
    simulation.run(TIMING.unit)
    assert simulation.leaders() == ["n0"]


@pytest.mark.parametrize("size", [3, 4, 5, 9])
def test_a_dead_leader_is_replaced_within_two_seconds_and_stays_replaced(size):
    for seed in range(50):
        simulation = settled(seed, size)
        simulation.kill("n0")
        simulation.run(2)
        (successor,) = simulation.leaders()
        term = simulation.elections[successor].term
        simulation.start("n0")
        simulation.run(3)
        assert set(simulation.known_leaders().values()) == {successor}
        assert simulation.elections[successor].term == term


def test_a_follower_that_dies_at_once_does_not_cost_the_leader_its_place():
    for seed in range(50):
        simulation = Simulation(seed, 3)
        simulation.heal()
        simulation.run(0.1)
        simulation.kill("n2")
        simulation.run(3)
        assert simulation.known_leaders() == {"n0": "n0", "n1": "n0"}


def test_a_minority_has_no_leader():
    simulation = settled(0, 5)
    for name in ("n2", "n3", "n4"):
        simulation.kill(name)
    simulation.run(10)
    assert set(simulation.known_leaders().values()) == {None}


def test_a_leader_that_cannot_hear_lets_the_others_go():
    simulation = settled(0, 3)
    simulation.cut = {("n1", "n0"), ("n2", "n0")}
    simulation.run(5)
    assert simulation.leaders() in (["n1"], ["n2"])


@pytest.mark.parametrize("size", [3, 5])
def test_a_leader_that_resigns_is_replaced_before_its_promises_would_run_out(size):
    for seed in range(50):
        simulation = settled(seed, size)
        simulation.resign("n0")
        simulation.run(TIMING.promise / 2)
        assert simulation.leaders() not in ([], ["n0"])


def test_a_late_resignation_does_not_free_the_supporters_of_a_restarted_task():
    simulation = settled(0, 3)
    late = simulation.elections["n0"].resign(0)
    for name in simulation.names:
        simulation.start(name)
    simulation.run(3)
    for request in late:
        simulation.elections[request.voter].on_request(request, simulation._clock(request.voter))
    assert set(simulation.known_leaders().values()) == {"n0"}
