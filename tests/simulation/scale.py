"""How long large clusters take to settle, and how many messages they send."""

from typing import NamedTuple

from tests.simulation.jobs import Job


class Cost(NamedTuple):
    """Messages are for each member."""

    start_seconds: float
    start_messages: float
    heartbeat_messages: float
    failover_seconds: float
    failover_messages: float


def measure(size, seed=0):
    """Start a job, let it idle, and then kill its leader."""
    job = Job(seed, size, size)
    job.heal()

    def cost(done):
        began, sent = job.now, job.messages
        while not done():
            job.require(job.now - began < 100 * job.timing.unit, "it does not settle")
            job.run(0.05)
        return job.now - began, (job.messages - sent) / size

    def regrouped():
        return all(
            rank.slot.membership and rank.slot.membership.epoch for rank in job.ranks.values()
        )

    start = cost(lambda: all(rank.slot.membership for rank in job.ranks.values()))
    idle_until = job.now + 10 * job.timing.heartbeat
    _, idle = cost(lambda: job.now >= idle_until)
    job.kill(*job.leaders())
    return Cost(*start, idle / 10, *cost(regrouped))
