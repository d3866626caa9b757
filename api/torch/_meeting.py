"""Finds the ranks of a process group, whatever `init_method` brought them together."""

import contextlib
import json
import socket
from typing import Any

from ringleader.cluster.address import LOOPBACK, hold_port, host_id
from ringleader.cluster.environment import variable
from ringleader.cluster.server_def import ServerDef
from ringleader.collective.group import Group
from ringleader.launch.init import init


def meet(store: Any, rank: int, size: int, timeout: float) -> Group:
    """Form a group as `init` would under this launcher, or else through torch's store."""
    place = variable("RANK"), variable("WORLD_SIZE")
    launched = size > 1 and variable("MASTER_ADDR") and place == (str(rank), str(size))
    with contextlib.ExitStack() as held:
        own = {
            "launched": bool(launched),
            "host": host_id(),
            "name": socket.gethostname(),
            "port": hold_port(held),
        }
        # A store outlives a group, so each meeting in it has keys of its own.
        meeting = (store.add("ringleader/arrivals", 1) - 1) // size
        store.set(f"ringleader/{meeting}/{rank}", json.dumps(own))
        everyone = [json.loads(store.get(f"ringleader/{meeting}/{other}")) for other in range(size)]
        if all(each["launched"] for each in everyone):
            return init(timeout=timeout)
        one_host = len({each["host"] for each in everyone}) == 1
        addresses = [
            f"{LOOPBACK if one_host else each['name']}:{each['port']}" for each in everyone
        ]
        return init(ServerDef({"worker": addresses}, task_index=rank), timeout=timeout)
