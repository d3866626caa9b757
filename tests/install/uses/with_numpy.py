"""What comes through DLPack can be written."""

import numpy as np

import ringleader as rl

array = np.ones(2)
assert np.from_dlpack(array).flags.writeable
with rl.init() as world:
    world.all_reduce(np.full(2, 3.0), out=np.from_dlpack(array))
assert array.tolist() == [3, 3]
