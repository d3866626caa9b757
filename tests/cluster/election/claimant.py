"""A worker that adds the time to a file, again and again, for as long as it says that it leads."""

import sys
import time

import ringleader as rl
from ringleader.cluster.rpc import loop


async def note_claim(control_plane):
    # If it says so before and after, it did at the time in between, however long that took.
    before, now, after = control_plane.describe(), time.monotonic(), control_plane.describe()
    if before.leader == after.leader == after.task:
        print(now, index, file=log, flush=True)


path, index, *addresses = sys.argv[1:]
definition = rl.ServerDef({"worker": addresses}, task_index=int(index))
with open(path, "a") as log, rl.Server(definition) as server:
    while True:
        loop.run(note_claim(server._worker.control_plane))
        time.sleep(0.005)
