"""A client that outlives the pool's pods. It prints a line for each all-reduce that succeeds."""

import json
import time

import ringleader as rl
import ringleader.array as xp

with rl.connect(mode="sync") as ctx:
    while True:
        began = time.time()
        try:
            totals = ctx.all_reduce([xp.ones(1000, device=task) for task in ctx.tasks])
            assert all((total.numpy() == len(ctx.tasks)).all() for total in totals)
            reduced = time.time()
            print(
                json.dumps(
                    {"began": began, "reduced": reduced, "leader": ctx.leader, "led": time.time()}
                )
            )
        except rl.errors.RingleaderError as error:
            print(json.dumps({"began": began, "error": repr(error)}))
        time.sleep(0.1)
