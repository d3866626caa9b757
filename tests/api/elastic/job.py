"""An elastic job in integers, whose last state depends on every sample and on the steps' order.

Its argument is JSON: `run_elastic`'s options, the `way` in which a step adds up, and `faults`. Each
fault is a task, a step's number, a place in the step, and a statement. With no number, the place is
one of `POINTS`. A fault strikes only once.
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
# The calls that the loop makes between steps.
POINTS = {
    "report": (rl.Group, "all_gather_object"),
    "send": (rl.Group, "send"),
    "receive": (rl.Group, "recv"),
    "save": (rl.Checkpoint, "save"),
    "barrier": (rl.Group, "barrier"),
}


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


def add_up(way, world, number, strike):
    own = SAMPLES[BATCHES.share(number, world)].sum(axis=0)
    match way:
        case "all_reduce":
            return world.all_reduce(own)
        case "split":
            with world.split(0) as split:
                strike("inside")
                return split.all_reduce(own)
        case "async":
            futures = [world.all_reduce(each, async_op=True) for each in own]
            strike("inside")
            return np.array([future.result() for future in futures])
        case "messages":
            others = [rank for rank in range(world.size) if rank != world.rank]
            for rank in others:
                world.send(own, rank, async_op=True)
            strike("inside")
            return own + sum(world.recv(rank) for rank in others)
        case "alone":
            return SAMPLES[BATCHES.batch(number)].sum(axis=0)


def main(folder, faults=(), size_at=None, way="all_reduce", **options):
    def strike(world, number, when):
        task = int(os.environ.get("RINGLEADER_TASK") or os.environ.get("RANK", -1))
        for index, (*place, statement) in enumerate(faults):
            if place == [task, number, when]:
                with contextlib.suppress(FileExistsError):
                    Path(folder, f"fault-{index}").touch(exist_ok=False)
                    exec(statement, globals() | {"world": world, "task": task, "options": options})

    def watch(point):
        def call(self, *arguments, **keywords):
            strike(self, None, point)
            return method(self, *arguments, **keywords)

        method = getattr(*POINTS[point])
        setattr(*POINTS[point], call)

    def step(world, state, number):
        strike(world, number, "before")
        # Holds the job at this step until it has so many ranks again.
        if size_at and number == size_at[0] - 1 and world.size < size_at[1]:
            any(iter(world.should_regroup, None))
        total = add_up(way, world, number, lambda when: strike(world, number, when))
        strike(world, number, "after")
        if size_at and number == size_at[0]:
            assert world.size == size_at[1]
        return advanced(state, total, number)

    for point in POINTS:
        watch(point)
    if options.pop("saves", False):
        options["checkpoint"] = rl.Checkpoint(os.path.join(folder, "run"))
    print(summary(rl.run_elastic(step, first_state(), **options)))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
