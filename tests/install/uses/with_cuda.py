"""The real CuPy may be installed where there is no GPU."""

import os

import cupy

import ringleader as rl
import ringleader.array as xp

os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # If it were empty, ringleader would not ask CuPy.

with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx:
    assert not [device for device in ctx.devices if "GPU" in device]
    assert xp.ones(2, device=ctx.tasks[0]).tolist() == [1, 1]
with rl.init() as world:
    assert world.all_reduce(2) == 2 and cupy.asnumpy(world.all_gather(3)).tolist() == [3]
