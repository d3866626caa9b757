"""Each fault: what is done to a whole fleet, what must follow, and how long that took."""

from tests.chaos import firewall
from tests.chaos.fleet import LIVENESS, Violation, task


def others(fleet, victims):
    return [rank for rank in fleet.ranks if rank not in victims]


def _blame(fleet, survivors, blameable):
    """Every survivor must raise an error that blames one of some ranks."""
    if not fleet.reports_errors:
        return {}
    losses = fleet.wait_for(survivors, "raised PeerLostError", lambda e: e["kind"] == "lost")
    for loss in losses:
        if not set(loss["lost"]) & {task(rank) for rank in blameable}:
            raise Violation(f"the error should blame one of ranks {blameable}: {loss}")
    return {"error": fleet.delay(losses)}


def _survive(fleet, victims, blameable=None):
    """Every survivor must blame a victim, and then they must reduce without them."""
    survivors = others(fleet, victims)
    figures = _blame(fleet, survivors, blameable or victims)
    return figures | {"again": fleet.delay(fleet.wait_for_group(survivors))}


def _no_alarm(fleet):
    if alarms := [event for event in fleet.events if event["kind"] == "lost"]:
        raise Violation(f"a false alarm: {alarms[0]}")


def minority(fleet, rng):
    return rng.sample(fleet.ranks, rng.randint(1, (len(fleet.ranks) - 1) // 2))


def any_rank(fleet, rng):
    """Return the leader, more often than not."""
    return fleet.leader() if rng.random() < 0.5 else rng.choice(fleet.ranks)


def _host_of(fleet, rank):
    return [other for other in fleet.ranks if fleet.hosts[other] == fleet.hosts[rank]]


def _strike(fleet, action, victims):
    fleet.mark()
    for rank in victims:
        action(rank)
    return _survive(fleet, victims)


def kill_the_leader(fleet, rng):
    return _strike(fleet, fleet.kill, [fleet.leader()])


def kill_a_minority(fleet, rng):
    return _strike(fleet, fleet.kill, minority(fleet, rng))


def kill_during_a_regroup(fleet, rng):
    """Times count from the second kill."""
    first = any_rank(fleet, rng)
    second = rng.choice(others(fleet, [first]))
    fleet.kill(first)
    fleet.watch(rng.choice([0.3, 0.305, 0.31, 0.32, rng.uniform(0.9, 1.4)]))
    fleet.mark()
    fleet.kill(second)
    return {"again": fleet.delay(fleet.wait_for_group(others(fleet, [first, second])))}


def kill_a_majority(fleet, rng):
    """The rest must wait, and form no group until the others are back."""
    victims = rng.sample(fleet.ranks, len(fleet.ranks) // 2 + 1)
    fleet.mark()
    for rank in victims:
        fleet.kill(rank)
    survivors = others(fleet, victims)
    epoch, figures = fleet.epoch, _blame(fleet, survivors, victims)
    fleet.watch(3)
    if fleet.epoch > epoch:
        raise Violation(f"a split: the minority {survivors} formed a group")
    return figures


def freeze_the_leader(fleet, rng):
    return _strike(fleet, fleet.freeze, [fleet.leader()])


def freeze_a_minority(fleet, rng):
    return _strike(fleet, fleet.freeze, minority(fleet, rng))


def freeze_briefly(fleet, rng):
    fleet.mark()
    fleet.freeze(rng.choice(fleet.ranks))
    fleet.watch(LIVENESS / 3)
    fleet.heal()
    fleet.watch(LIVENESS / 2)
    _no_alarm(fleet)
    return {}


def _partition(fleet, rng, directions, rule=firewall.DROP):
    victims = _host_of(fleet, any_rank(fleet, rng))
    fleet.mark()
    for sides in directions([victims, others(fleet, victims)]):
        fleet.cut(*sides, rule)
    # The far side's errors may get through, and they blame this side.
    is_silent = rule == firewall.DROP and len(directions([0, 1])) == 2
    return _survive(fleet, victims, None if is_silent else fleet.ranks)


def cut_off_a_host(fleet, rng):
    return _partition(fleet, rng, lambda sides: [sides, sides[::-1]])


def cut_off_a_host_one_way(fleet, rng):
    step = rng.choice([1, -1])
    return _partition(fleet, rng, lambda sides: [sides[::step]])


def _rejection(rng):
    return rng.choice([*firewall.REJECTIONS.values()])


def reject_a_host(fleet, rng):
    """A firewall refuses connections, one way or both, so that living ranks seem dead."""
    ways = rng.choice([slice(0, 1), slice(1, 2), slice(0, 2)])
    return _partition(fleet, rng, lambda sides: [sides, sides[::-1]][ways], _rejection(rng))


def reject_one_link(fleet, rng):
    return cut_one_link(fleet, rng, _rejection(rng))


def cut_one_link(fleet, rng, rule=firewall.DROP):
    """Both ends still reach everyone else, so either may be the one to go."""
    one, other = (_host_of(fleet, host) for host in (fleet.ranks[0], fleet.ranks[-1]))
    fleet.mark()
    fleet.cut(one, other, rule)
    fleet.cut(other, one, rule)
    bystanders = others(fleet, one + other)
    steps = fleet.wait_for(
        bystanders,
        "reduced without one end",
        lambda e: e["kind"] == "step" and len(e["tasks"]) < len(fleet.ranks),
    )
    return {"again": fleet.delay(steps)}


def hold_the_gil(fleet, rng):
    """A slow rank is not lost, and those who wait for it use next to no CPU."""
    slow = any_rank(fleet, rng)
    fleet.mark()
    fleet.order(slow, f"hog {3 * LIVENESS}")
    fleet.watch(LIVENESS)
    before = {rank: fleet.cpu_seconds(rank) for rank in others(fleet, [slow])}
    fleet.watch(waited := 1.75 * LIVENESS)
    used = max(fleet.cpu_seconds(rank) - seconds for rank, seconds in before.items())
    fleet.wait_for([slow], "come back", lambda event: event["kind"] == "hogged")
    fleet.watch(0.5)
    _no_alarm(fleet)
    return {"cpu": used / waited}


def make_another_call(fleet, rng):
    fleet.mark()
    fleet.order(rng.choice(fleet.ranks), "mismatch")
    errors = fleet.wait_for(fleet.ranks, "raised MismatchError", lambda e: e["kind"] == "mismatch")
    _no_alarm(fleet)
    return {"error": fleet.delay(errors)}


# Each with its weight, and the targets in seconds for the error and for reducing again.
_KILL, _FREEZE = {"error": 1, "again": 3}, {"error": LIVENESS + 3, "again": LIVENESS + 3}
FAULTS = {
    kill_the_leader: (4, _KILL),
    kill_a_minority: (4, _KILL),
    kill_during_a_regroup: (3, _KILL),
    kill_a_majority: (1, _KILL),
    freeze_the_leader: (2, _FREEZE),
    freeze_a_minority: (2, _FREEZE),
    freeze_briefly: (1, {}),
    cut_off_a_host: (3, _FREEZE),
    cut_off_a_host_one_way: (3, _FREEZE),
    cut_one_link: (1, {}),
    reject_a_host: (2, _FREEZE),
    reject_one_link: (1, {}),
    hold_the_gil: (1, {"cpu": 0.02}),
    make_another_call: (1, {"error": 1}),
}
NEED_HOSTS = (cut_off_a_host, cut_off_a_host_one_way, cut_one_link, reject_a_host, reject_one_link)
# Each rank's host, and the transport that it is told to use.
LAYOUTS = {
    "shm": ([0, 0, 0, 0, 0], "auto"),
    "tcp": ([0, 1, 2, 3, 4], "auto"),
    "mixed": ([0, 0, 1, 2, 2], "auto"),
    "grpc": ([0, 1, 2, 3, 4], "grpc"),
}


def inflict(fleet, fault, rng):
    """Inflict a fault, mend it, and wait until every rank is back. Return the fault's figures."""
    figures = fault(fleet, rng)
    fleet.mark()
    fleet.heal()
    fleet.wait_for_group(fleet.ranks)
    # A task that has just started counts towards no majority for a second.
    fleet.watch(1 if fault.__name__.startswith(("kill", "preempt")) else 0.1)
    return figures
