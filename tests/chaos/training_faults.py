"""The faults for a job that trains: most of those for any fleet, and some of its own."""

import signal

from tests.chaos import faults
from tests.chaos.faults import any_rank, minority, others
from tests.chaos.fleet import Violation
from tests.chaos.training import TIMEOUT


def _again(job, victims):
    return {"again": job.delay(job.wait_for_group(others(job, victims)))}


def _kill_in(job, call):
    job.mark()
    return _again(job, [job.trap(call)])


def _kill_in_a_transfer(job, rng, call):
    """One rank is restarted first, so that there is a transfer."""
    job.mark()
    job.kill(restarted := rng.choice(job.ranks))
    _again(job, [restarted])
    return _kill_in(job, call)


def kill_a_rank_as_it_sends_the_state(job, rng):
    return _kill_in_a_transfer(job, rng, "send")


def kill_a_rank_as_it_receives_the_state(job, rng):
    return _kill_in_a_transfer(job, rng, "recv")


def kill_a_rank_as_it_saves(job, rng):
    return _kill_in(job, "save")


def _resume(job, at_least):
    if (saved := max(job.checkpoint.steps(), default=0)) < at_least:
        raise Violation(f"lost work: the checkpoint has step {saved}, and should have {at_least}")
    job.forget_epochs()
    job.mark()
    job.heal()
    steps = job.wait_for_group(job.ranks)
    if (first := min(e["step"] for e in job.events if e["kind"] == "step") - 1) != saved:
        raise Violation(f"the checkpoint has step {saved}, and the job resumed from {first}")
    return {"again": job.delay(steps)}


def kill_every_rank(job, rng):
    saved = max(job.checkpoint.steps(), default=0)
    for rank in job.ranks:
        job.processes[rank].send_signal(signal.SIGKILL)
    for rank in job.ranks:
        job.kill(rank)
    return _resume(job, saved)


def preempt_every_rank(job, rng):
    """No step may be lost."""
    job.mark()
    job.preempt(job.ranks)
    return _resume(job, job.last_step())


def preempt_a_minority(job, rng):
    job.mark()
    job.preempt(victims := minority(job, rng))
    return _again(job, victims)


def hang_in_a_step(job, rng):
    """The rank still answers pings. It is evicted, and comes back when its step goes on."""
    victim = any_rank(job, rng)
    job.mark()
    job.order(victim, "hang")
    figures = _again(job, [victim])
    job.order(victim, "wake")
    return figures


def hang_holding_the_gil(job, rng):
    """It may be evicted or be waited for, since it comes back by itself."""
    job.order(any_rank(job, rng), f"hog {2 * TIMEOUT}")
    job.watch(2 * TIMEOUT)
    return {}


def join_and_leave(job, rng):
    """A process that no list has joins, and then it is killed or preempted."""
    joiner = len(job.ranks)
    job.mark()
    job.join(joiner, rng.choice(job.ranks))
    everyone = [*job.ranks, joiner]
    steps = job.wait_for(
        everyone, "trained together", lambda e: e["kind"] == "step" and len(e["tasks"]) > joiner
    )
    job.watch(rng.uniform(0, 0.3))
    if rng.random() < 0.5:
        job.kill(joiner)
    else:
        job.preempt([joiner])
    return {"again": job.delay(steps)}


# Each with its weight.
FAULTS = {
    faults.kill_the_leader: 4,
    faults.kill_a_minority: 5,
    faults.kill_during_a_regroup: 3,
    faults.kill_a_majority: 1,
    kill_a_rank_as_it_sends_the_state: 2,
    kill_a_rank_as_it_receives_the_state: 2,
    kill_a_rank_as_it_saves: 3,
    kill_every_rank: 2,
    preempt_a_minority: 4,
    preempt_every_rank: 2,
    faults.freeze_the_leader: 2,
    faults.freeze_a_minority: 2,
    faults.cut_off_a_host: 3,
    faults.cut_off_a_host_one_way: 3,
    faults.cut_one_link: 1,
    faults.reject_a_host: 2,
    faults.reject_one_link: 1,
    hang_in_a_step: 2,
    hang_holding_the_gil: 1,
    join_and_leave: 4,
}
