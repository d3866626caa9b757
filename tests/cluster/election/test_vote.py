import pytest

from ringleader.cluster.election.vote import Election, VoteKind
from tests.simulation.elections import TIMING, Simulation


def settled(seed, size):
    simulation = Simulation(seed, size)
    simulation.heal()
    simulation.run(3)
    return simulation


def storm(seed):
    simulation = Simulation(seed, [1, 2, 3, 3, 4, 5, 5, 7][seed % 8])
    simulation.rejecting = seed % 3 == 0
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


def forgetful(election, *arguments, start=Election.__init__):
    start(election, *arguments)
    election._recovered_at -= TIMING.promise


def faithless(election, request, now, may_grant=Election._may_grant):
    election._promised_until = 0
    return may_grant(election, request, now)


def credulous(election, request, now):
    election.on_request(request._replace(kind=VoteKind.RESIGN), now)


@pytest.mark.parametrize(
    ("name", "broken"),
    [("__init__", forgetful), ("_may_grant", faithless), ("on_refusal", credulous)],
)
def test_the_simulation_catches_a_broken_rule(monkeypatch, name, broken):
    monkeypatch.setattr(Election, name, broken)
    with pytest.raises(AssertionError, match="lead at once"):
        for seed in range(400):
            storm(seed)


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_a_cold_start_elects_the_preferred_task_without_waiting_out_a_promise(size):
    simulation = Simulation(0, size)
    simulation.heal()
    simulation.run(TIMING.unit)
    assert simulation.leaders() == ["n0"]


@pytest.mark.parametrize("size", [3, 4, 5, 9])
@pytest.mark.parametrize(("fault", "limit"), [("kill", 0.6), ("freeze", 2)])
def test_a_lost_leader_is_replaced_and_stays_replaced(size, fault, limit):
    for seed in range(50):
        simulation = settled(seed, size)
        if fault == "kill":
            simulation.kill("n0")
        else:
            simulation.freeze("n0", 10)
        simulation.run(limit)
        (successor,) = simulation.elected()
        term = simulation.elections[successor].term
        simulation.start("n0")
        simulation.run(3)
        assert set(simulation.known_leaders().values()) == {successor}
        assert simulation.elections[successor].term == term


@pytest.mark.parametrize("size", [3, 5, 20])
@pytest.mark.parametrize("fault", ["kill", "firewall"])
def test_a_leader_that_refuses_connections_is_replaced_within_a_second(size, fault):
    for seed in range(30):
        simulation = settled(seed, size)
        simulation.run(simulation.rng.random() + 2)
        simulation.rejecting = True
        if fault == "kill":
            simulation.kill("n0")
        else:
            simulation.partition(
                {pair for n in simulation.names for pair in [("n0", n), (n, "n0")]}
            )
        simulation.run(0.4)
        (successor,) = set(simulation.elected()) - {"n0"}
        simulation.run(0.6)
        assert simulation.leaders() == [successor]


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


def load(simulation, longest):
    """Stall the whole host, and then each task again and again, as a high load does."""
    rng, first = simulation.rng, simulation.rng.uniform(longest / 2, longest)
    for name in simulation.names:
        simulation.freeze(name, first + rng.uniform(0, 0.4))
    for _ in range(1000):
        simulation.run(0.03)
        for name in simulation.names:
            if simulation.now > simulation.frozen_until[name] + 0.05:
                simulation.freeze(name, rng.uniform(0, longest))
    simulation.run(longest + 1)


@pytest.mark.parametrize("size", [2, 3, 5, 20])
@pytest.mark.parametrize("longest", [1.5, 2])
def test_a_busy_host_keeps_its_leader(size, longest):
    for seed in range(10):
        simulation = settled(seed, size)
        simulation.run(simulation.rng.random())
        load(simulation, longest)
        assert set(simulation.known_leaders().values()) == {"n0"}, f"seed {seed}"
        assert {election.term for election in simulation.elections.values()} == {1}, f"seed {seed}"


@pytest.mark.parametrize("seconds", [0.7, 1, 1.3, 5, 600])
def test_a_host_that_is_suspended_keeps_its_leader(seconds):
    for seed in range(30):
        simulation = settled(seed, 4)
        simulation.run(simulation.rng.random())
        for name in simulation.names:
            simulation.freeze(name, seconds + (0.2 if name == "n0" else 0))
        simulation.run(seconds + 2)
        assert simulation.leaders() == ["n0"] and simulation.elections["n0"].term == 1


def test_patience_spares_no_dead_leader_and_wears_off():
    simulation = settled(0, 5)
    load(simulation, 2)
    simulation.kill("n0")
    simulation.run(0.6)
    (successor,) = simulation.elected()
    simulation.run(120)
    simulation.freeze(successor, 10)
    simulation.run(2)
    assert simulation.leaders()


@pytest.mark.parametrize("size", [5, 20])
def test_patience_ends_at_the_liveness_timeout(size, monkeypatch):
    monkeypatch.setattr(Simulation, "liveness", 2)
    for seed in range(10):
        simulation = settled(seed, size)
        for _ in range(6):
            (leader,) = simulation.leaders()
            simulation.freeze(leader, 3)
            simulation.run(2.7)
            assert simulation.leaders() not in ([], [leader]), f"seed {seed}"
            simulation.run(1)
