"""Kills a process that saves checkpoints without pause, and checks what it leaves."""

import random
import subprocess
import sys
import time

import numpy as np

import ringleader as rl


def values_of(step):
    return {f"x{i}": np.full(50_000, step * 10 + i) for i in range(4)}


def kill_during_saves(url, kills):
    """Return how many kills lost a step that `save` had returned from, or left a wrong one."""
    chance, lost, step = random.Random(0), 0, 0
    for _ in range(kills):
        command = [sys.executable, "-P", __file__, str(url), str(step)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as saver:
            try:
                saved, began = [saver.stdout.readline()], time.monotonic()
                saved.append(saver.stdout.readline())
                # Not a wait: it chooses a moment within the next two saves.
                time.sleep(chance.uniform(0, 2) * (time.monotonic() - began))
            finally:
                saver.kill()
            committed = max(map(int, saved + saver.stdout.readlines()))
        step, values = rl.Checkpoint(url).restore()
        lost += step < committed or any((values[k] != v).any() for k, v in values_of(step).items())
    return lost


if __name__ == "__main__":
    for number in range(int(sys.argv[2]), 2**62):
        rl.Checkpoint(sys.argv[1], keep=1).save(number, values_of(number))
        print(number, flush=True)
