"""Linear regression that ends with the same weights whichever ranks die or join.

    ringleader run -n 4 --min-size 2 --max-restarts 1 examples/elastic_training.py

The leader kills itself once. The others go on, the launcher restarts it, and it catches up from
them. Kill any rank yourself, or freeze one with SIGSTOP, to see the same. With --checkpoint, a run
whose every rank was killed goes on from its last checkpoint.
"""

import argparse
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
features = rng.normal(size=(1200, 10))
targets = features @ np.arange(10) + rng.normal(scale=0.1, size=1200)
batches = rl.Batches(len(features), 64)
State = dict[str, np.ndarray]


def step(world: rl.Group, state: State, number: int) -> State:
    """Take one step of gradient descent, on a batch that the ranks share out."""
    is_doomed = number == options.kill_leader_at and world.epoch == 0
    is_doomed = is_doomed and world.leader == world.tasks[world.rank]
    if number % 100 == 0 and world.rank == 0:
        print(f"step {number} on {world.size} ranks", flush=True)
    time.sleep(0.005)  # Stands for a real model's work.

    rows = batches.share(number, world)
    x, y, weights = features[rows], targets[rows], state["weights"]
    # Shares differ in length, so a mean of the ranks' means would weigh some samples more.
    gradient = world.all_reduce(x.T @ (x @ weights - y)) / len(batches.batch(number))
    if is_doomed:  # Any sooner, and a slow rank could find that it was now the leader, and die too.
        signal.raise_signal(signal.SIGKILL)
    return {"weights": weights - gradient / (number + 1)}


state = rl.run_elastic(
    step,
    {"weights": np.zeros(10)},
    steps=options.steps,
    checkpoint=rl.Checkpoint(options.checkpoint, keep=2) if options.checkpoint else None,
    join_timeout=options.timeout,
)
print("weights:", state["weights"].round(10).tolist())
