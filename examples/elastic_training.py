"""Linear regression that loses its leader in the middle of a step, and gets it back.

    ringleader run -n 4 --min-size 2 --max-restarts 1 examples/elastic_training.py

The leader kills itself once. The others regroup and go on, the launcher restarts it, and it
catches up from them. Kill any rank yourself, or freeze one with SIGSTOP, to see the same.
With --checkpoint, a run whose every rank was killed goes on from its last checkpoint.
"""

import argparse
import os
import signal
import time

import numpy as np

import ringleader as rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--kill-leader-at", type=int, default=50, metavar="STEP", help="-1 for never")
parser.add_argument("--checkpoint", metavar="URL", help="a folder that every rank can reach")
parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for other ranks")
options = parser.parse_args()

rng = np.random.default_rng(0)
features, truth = rng.normal(size=(1200, 10)), rng.normal(size=10)
targets = features @ truth


def gradient(weights: np.ndarray, world: rl.Group) -> np.ndarray:
    """Return this rank's share of the gradient. Any number of ranks cover all the data."""
    x, y = features[world.rank :: world.size], targets[world.rank :: world.size]
    time.sleep(0.005)  # Stands for a real model's work.
    return x.T @ (x @ weights - y) / len(features)


def report(world: rl.Group, news: str) -> None:
    """Print a line from one rank."""
    if world.rank == 0:
        print(f"epoch {world.epoch}, {world.size} ranks: {news}", flush=True)


world = rl.init(timeout=options.timeout)
doomed = world.epoch == 0 and world.leader == world.tasks[world.rank]
step, weights, caught_up = 0, np.zeros(10), False
checkpoint = rl.Checkpoint(options.checkpoint, keep=2) if options.checkpoint else None
if checkpoint and checkpoint.steps():
    step, saved = checkpoint.restore()
    weights = saved["weights"]
while step < options.steps or not caught_up:
    try:
        if not caught_up:
            # A failed call may have completed on some ranks, and a new rank starts from nothing.
            root = int(world.all_gather(step).argmax())
            step, weights = int(world.broadcast(step, root)), world.broadcast(weights, root)
            caught_up = True
            report(world, f"going on from step {step}")
            continue
        if doomed and step == options.kill_leader_at:
            os.kill(os.getpid(), signal.SIGKILL)
        weights = weights - 0.05 * world.all_reduce(gradient(weights, world))
        step += 1
        if checkpoint and step % 100 == 0 and world.rank == 0:
            checkpoint.save(step, {"weights": weights})
            report(world, f"saved step {step}")
        if world.should_regroup():
            world, caught_up = world.regroup(min_size=2), False
    except rl.errors.PeerLostError as error:
        report(world, f"lost {', '.join(error.tasks)}")
        world, caught_up = world.regroup(min_size=2), False

report(world, f"done, with the weights off by {np.abs(weights - truth).max():.0e}")
