"""Training in integers, whose last state depends on every sample and on the order of the steps."""

import time
import zlib

import numpy as np

import ringleader as rl
from tests.chaos import training
from tests.chaos.rank import report
from tests.chaos.training import BATCHES, SAMPLES

PRIME = 1_000_003
X = np.arange(SAMPLES * 8).reshape(SAMPLES, 8) ** 2 % 1009


def first_state():
    return {
        "weights": np.arange(8),
        "seen": np.zeros(SAMPLES, np.int64),
        # Large enough for a kill to land in the middle of a transfer or a save.
        "table": np.arange(100_000),
        "steps": 0,
    }


def sums(state, rows):
    gradient = (X[rows] @ state["weights"] % PRIME) @ X[rows]
    return gradient, np.bincount(rows, minlength=SAMPLES)


def advanced(state, gradient, seen):
    weights = (state["weights"] * 31 + gradient) % PRIME
    table = state["table"] + weights[0]
    seen, steps = state["seen"] + seen, state["steps"] + 1
    return {"weights": weights, "seen": seen, "table": table, "steps": steps}


def summary(state):
    state = state | {"table": zlib.crc32(state["table"])}
    return {name: np.asarray(value).tolist() for name, value in state.items()}


def undisturbed(steps):
    state = first_state()
    for number in range(steps):
        state = advanced(state, *sums(state, BATCHES.batch(number)))
    return summary(state)


def step(world, state, number):
    began = time.monotonic()
    training.pause(world)
    gradient, seen = sums(state, BATCHES.share(number, world))
    counting = world.all_reduce(seen, async_op=True)
    state = advanced(state, world.all_reduce(gradient), counting.result())
    is_last = world.all_reduce(training.should_stop(), "or")
    training.pause(world)
    report("step", world, began=began, step=number + 1)
    return rl.Stop(state) if is_last else state


if __name__ == "__main__":
    training.run(lambda **options: summary(rl.run_elastic(step, first_state(), **options)))
