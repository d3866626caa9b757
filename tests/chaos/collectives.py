"""A rank with a recovery loop of its own, which checks the result of every collective.

An order makes it misbehave once: `mismatch`, or `hog SECONDS` to hold the GIL.
"""

import ctypes
import os
import time

import numpy as np

import ringleader as rl
from tests.chaos.rank import next_order, report
from tests.harness.planted import planted

LENGTHS = [1, 1, 300, 300, 20_000, 400_000]


def share(task, epoch, step, length):
    """What a task gives to a step. A sum that lacks it, or has a stale one, comes out wrong."""
    weight = 7 ** int(task.rpartition(":")[2])
    return (np.arange(length) % 251 + 1.0 + step + 1000 * epoch) * weight


def take_step(world, step):
    length, root = LENGTHS[step % len(LENGTHS)], step % world.size
    shares = [share(task, world.epoch, step, length) for task in world.tasks]
    mine, right, left = shares[world.rank], (world.rank + 1) % world.size, world.rank - 1
    calls = [
        ("all_reduce", lambda: world.all_reduce(mine), sum(shares)),
        ("broadcast", lambda: world.broadcast(mine, root), shares[root]),
        ("all_gather", lambda: world.all_gather(mine[:9]), np.hstack([s[:9] for s in shares])),
        ("sendrecv", lambda: world.sendrecv(mine, right, left % world.size), shares[left]),
        ("async", lambda: world.all_reduce(mine, async_op=True).result(), sum(shares)),
    ]
    for name, call, expected in (calls[0], calls[1 + step % 4]):
        if not np.array_equal(call(), expected):
            report("wrong", world, call=name, step=step)


def misbehave(world):
    match next_order(0.01):
        case ["hog", seconds]:
            ctypes.PyDLL(None).sleep(int(seconds))
            report("hogged", world)
        case ["mismatch"]:
            world.all_reduce(np.ones(2, "i2"))


def main():
    world, step, in_step = rl.init(timeout=60), 0, False
    while True:
        try:
            if not in_step:
                step, in_step = int(world.all_gather(step).max()), True
            began = time.monotonic()
            try:
                misbehave(world)
                take_step(world, step)
            except rl.errors.MismatchError:
                report("mismatch", world)
                continue
            step += 1
            report("step", world, began=began, step=step, transport=world.transport)
            if world.should_regroup():
                world, in_step = world.regroup(), False
        except rl.errors.PeerLostError as error:
            report("lost", world, lost=error.tasks, error=str(error))
            world, in_step = world.regroup(), False


if __name__ == "__main__":
    with planted(os.environ["PLANTED_BUG"]):
        main()
