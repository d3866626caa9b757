import signal
import sys

import numpy as np

import ringleader as rl
from tests.harness.processes import cli


def test_a_handler_that_saves_runs_after_the_save_that_its_signal_lands_in(tmp_path):
    class Signalling:
        def __array__(self, *arguments, **options):
            signal.raise_signal(signal.SIGUSR1)
            return np.ones(1)

    def handler(number, frame):
        seen.append(checkpoint.steps())
        checkpoint.save(2, {"x": 2})

    checkpoint, seen = rl.Checkpoint(tmp_path), []
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        checkpoint.save(1, {"x": Signalling()})
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (seen, checkpoint.steps()) == ([[1]], [1, 2])


def test_a_survivor_may_save_again_the_step_of_a_rank_that_was_lost(tmp_path):
    program = f"""
import os, ringleader as rl

world, checkpoint = rl.init(), rl.Checkpoint({str(tmp_path)!r})
try:
    if world.rank == 0:
        checkpoint.save(100, {{"by": "first"}})
        os.kill(os.getpid(), 9)
    world.barrier()
except rl.errors.PeerLostError:
    world = world.regroup()
    checkpoint.save(100, {{"by": "survivor"}})
"""
    result = cli("run", "-n", 2, "--min-size", 1, sys.executable, "-c", program)
    assert rl.Checkpoint(tmp_path).restore() == (100, {"by": "survivor"}), result.stderr
