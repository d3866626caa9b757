"""Finds the ranks of a process group, whatever `init_method` brought them together."""

import json
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ringleader import Group, ServerDef, init

_POLL_SECONDS = 0.005


def rendezvous(store: Any, rank: int, size: int, timeout: float) -> Group:
    """Form a group as `init` would under this launcher, or else through torch's store."""
    store = dist.PrefixStore("ringleader", store)
    store = dist.PrefixStore(_name_rendezvous(store, rank, size, timeout), store)

    def exchange(topic: str, own: Any) -> list[Any]:
        store.set(f"{topic}/{rank}", json.dumps(own))
        return [json.loads(store.get(f"{topic}/{other}")) for other in range(size)]

    place = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    is_launched = size > 1 and "MASTER_ADDR" in os.environ and place == (str(rank), str(size))
    if all(exchange("launched", is_launched)):
        group = init(timeout=timeout)
        # Other variables, such as TF_CONFIG, may describe another group than torch's.
        if all(exchange("agrees", (group.rank, group.size) == (rank, size))):
            group.barrier()  # The store's host may exit as soon as it returns.
            return group
        group.close()
    # The kernel gives nobody the port of a bound socket, and yet our server may listen on it.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        everyone = exchange("address", [_network(), socket.gethostname(), holder.getsockname()[1]])
        is_local = len({network for network, _, _ in everyone}) == 1
        addresses = [f"{'127.0.0.1' if is_local else host}:{port}" for _, host, port in everyone]
        return init(ServerDef({"worker": addresses}, task_index=rank), timeout=timeout)


def _name_rendezvous(store: Any, rank: int, size: int, timeout: float) -> str:
    """Agree on a new name. The store may hold what dead processes and earlier groups have left.

    Rank 0 proposes one. Each other rank replies with a random token to whichever name it finds,
    until rank 0 confirms that token, which only a live rank 0 can do.
    """
    token = secrets.token_hex(8)
    if rank == 0:
        store.set("name", token)
        for reply in [store.get(f"{token}/reply/{other}") for other in range(1, size)]:
            store.set(f"confirmed/{reply.decode()}", "")
        return token
    name, deadline = "", time.monotonic() + timeout
    while not store.check([f"confirmed/{token}"]):
        if (latest := store.get("name").decode()) != name:
            store.set(f"{(name := latest)}/reply/{rank}", token)
        elif time.monotonic() > deadline:
            raise dist.DistStoreError(f"some of the {size} ranks did not come in {timeout:g} s")
        else:
            time.sleep(_POLL_SECONDS)
    return name


def _network() -> str:
    """Return a name that processes share if they have one loopback interface."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{boot} {os.stat('/proc/self/ns/net').st_ino}"
    except OSError:
        return socket.gethostname()
