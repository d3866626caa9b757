"""How a rank talks to the fleet: it reports as JSON lines, and takes orders as lines of words."""

import json
import os
import select
import time


def report(kind, world=None, **details):
    line = {"kind": kind, "at": time.monotonic(), **details}
    if world:
        line |= {"epoch": world.epoch, "tasks": world.tasks}
    print(json.dumps(line), flush=True)


def next_order(timeout):
    """Return an order's words, or None. The wait leaves the machine's cores to the others."""
    if not select.select([0], [], [], timeout)[0]:
        return None
    with open(0, "rb", buffering=0, closefd=False) as orders:
        return orders.readline().decode().split() or os._exit(1)  # The fleet is gone.
