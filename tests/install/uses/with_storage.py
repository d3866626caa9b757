"""Files and checkpoints go through fsspec."""

import numpy as np

import ringleader as rl

rl.save("memory://a[1].npy", np.arange(4))
assert rl.load("memory://a[1].npy", shard=(1, 2)).numpy().tolist() == [2, 3]
checkpoint = rl.Checkpoint("memory://run", keep=1)
for step in (1, 2):
    checkpoint.save(step, {"x": np.full(2, step)})
assert checkpoint.steps() == [2] and checkpoint.restore()[1]["x"].tolist() == [2, 2]
