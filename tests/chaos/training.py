"""What the two kinds of training share: their data's order, and the faults that come from within.

A rank's argument is a folder, which has the checkpoint. A file there called `stop` ends the job,
and one called `trap-send`, `trap-recv` or `trap-save` kills the first rank to make that call.
"""

import contextlib
import ctypes
import os
import random
import signal
import sys
import threading
from pathlib import Path

import ringleader as rl
from tests.chaos.rank import next_order, report
from tests.chaos.training_bugs import planted

# An epoch's last batch has three samples, so some ranks have none.
SAMPLES = 103
BATCHES = rl.Batches(SAMPLES, 10, seed=1)
TIMEOUT = 3


def pause(world):
    """Let a fault strike at this point of the step, and obey any order to hang here."""
    match next_order(0.04):
        case ["hang"]:
            report("hung", world)
            next_order(None)
        case ["hog", seconds]:
            ctypes.PyDLL(None).sleep(int(seconds))


def should_stop():
    return Path(sys.argv[1], "stop").exists()


def _set_trap(owner, name):
    def call(*arguments, **options):
        with contextlib.suppress(FileNotFoundError):
            Path(sys.argv[1], f"trap-{name}").unlink()
            report("trapped")
            threading.Timer(random.uniform(0, 0.003), signal.raise_signal, [signal.SIGKILL]).start()
        return method(*arguments, **options)

    method = getattr(owner, name)
    setattr(owner, name, call)


def run(train):
    """Be a rank. `train` takes `run_elastic`'s options, and returns a summary of the last state."""
    for trap in (rl.Group, "send"), (rl.Group, "recv"), (rl.Checkpoint, "save"):
        _set_trap(*trap)
    options = {
        "checkpoint": rl.Checkpoint(Path(sys.argv[1], "run"), keep=2),
        "checkpoint_every": 5,
    }
    if cluster := os.environ.get("RINGLEADER_CLUSTER"):
        # Unlike `timeout`, this bounds the calls and not the wait to join.
        options["server_def"] = rl.ServerDef(
            {"worker": cluster.split(",")},
            task_index=int(os.environ["RINGLEADER_TASK"]),
            operation_timeout=TIMEOUT,
        )
    try:
        with planted(os.environ["PLANTED_BUG"]):
            report("exit", status=0, state=train(steps=10**9, **options))
    except SystemExit as leaving:
        report("exit", status=leaving.code)
