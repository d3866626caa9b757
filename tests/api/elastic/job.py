"""An elastic job in integers, whose last state depends on every sample and on the steps' order.

Its argument is JSON: `run_elastic`'s options, and `faults`, each of which is a task, a step's
number, "before" or "after" the step's all-reduce, and a statement. A fault strikes only once.
"""

import contextlib
import json
import os
import signal  # noqa: F401 (for the faults)
import sys
import threading  # noqa: F401
import time  # noqa: F401
from pathlib import Path

import numpy as np

import ringleader as rl

BATCHES = rl.Batches(50, 8, seed=1)
SAMPLES = np.arange(150).reshape(50, 3) ** 2


def first_state():
    return {"sum": np.zeros(3, np.int64), "frozen": (np.arange(5.0),), "numbers": []}


def advanced(state, total, number):
    state["numbers"].append(number)
    return state | {"sum": (state["sum"] * 31 + total) % 1_000_003}


def summary(state):
    return json.dumps([state["sum"].tolist(), state["frozen"][0].tolist(), state["numbers"]])


def undisturbed(steps):
    state = first_state()
    for number in range(steps):
        state = advanced(state, SAMPLES[BATCHES.batch(number)].sum(axis=0), number)
    return summary(state)


def main(folder, faults=(), size_at=None, **options):
    def strike(world, number, when):
        task = int(world.tasks[world.rank].rpartition(":")[2])
        for index, (*place, statement) in enumerate(faults):
            if place == [task, number, when]:
                with contextlib.suppress(FileExistsError):
                    Path(folder, f"fault-{index}").touch(exist_ok=False)
                    exec(statement, globals() | {"world": world, "task": task, "options": options})

    def step(world, state, number):
        strike(world, number, "before")
        # Holds the job at this step until it has so many ranks again.
        if size_at and number == size_at[0] - 1 and world.size < size_at[1]:
            any(iter(world.should_regroup, None))
        total = world.all_reduce(SAMPLES[BATCHES.share(number, world)].sum(axis=0))
        strike(world, number, "after")
        if size_at and number == size_at[0]:
            assert world.size == size_at[1]
        return advanced(state, total, number)

    if options.pop("saves", False):
        options["checkpoint"] = rl.Checkpoint(os.path.join(folder, "run"))
    print(summary(rl.run_elastic(step, first_state(), **options)))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
