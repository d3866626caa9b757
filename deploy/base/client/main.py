"""Every worker of the pool squares a matrix, and they all-reduce the results."""

import ringleader as rl
import ringleader.array as xp

with rl.connect() as ctx:
    parts = []
    for task in ctx.tasks:
        with ctx.device(task):
            m = xp.asarray([[1, 2], [3, 4]], dtype=xp.float32)
            parts.append(m @ m)
    for total in ctx.all_reduce(parts):
        print(f"{total.device} has {total.numpy().tolist()}")
    print(f"The leader is {ctx.leader}")
