"""A 64 MiB all-reduce between two hosts at 1 Gbit/s, against a bare socket on the same link."""

import argparse
import json
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import time

import numpy as np

import ringleader as rl
from benchmarks import namespaces, tables
from benchmarks.tables import MIB

NBYTES = 64 * MIB
PORT = 29500


def run(options: argparse.Namespace) -> None:
    """Print the share of the link's capacity that an all-reduce uses."""
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("tc")):
        print("\nSkipped the 1 Gbit/s link: it needs root, ip and tc.")
        return
    with namespaces.hosts(2, "1gbit") as hosts:
        cluster = {
            "RINGLEADER_CLUSTER": ",".join(f"{host.ip}:{PORT + 1}" for host in hosts),
            "RINGLEADER_TOKEN": secrets.token_hex(),
        }
        ranks = [
            subprocess.Popen(
                host.command(sys.executable, "-m", __name__, hosts[0].ip, 3 * options.rounds),
                env=os.environ | cluster | {"RINGLEADER_TASK": str(rank)},
                stdout=subprocess.PIPE,
            )
            for rank, host in enumerate(hosts)
        ]
        printed = [rank.communicate()[0] for rank in ranks]
    bare, ours = json.loads(printed[0])
    print(f"\nAll-reduce of {tables.size(NBYTES)} between two hosts at 1 Gbit/s\n")
    figure = f"{bare / ours:.1%}: {_megabits(ours)} each way, against {_megabits(bare)} one way"
    tables.verdict("92% of what the link carries", figure, bare / ours >= 0.92)


def _megabits(seconds: float) -> str:
    return f"{NBYTES * 8 / seconds / 1e6:.0f} Mbit/s"


def _take_part(first_host: str, repeats: int) -> None:
    """Alternate a one-way copy over a bare socket with an all-reduce, which sends as much."""
    x, bare, ours = np.empty(NBYTES // 4, np.float32), [], []
    with rl.init() as world:
        assert world.transport == "tcp"
        listener = socket.create_server((first_host, PORT)) if world.rank == 0 else None
        world.barrier()
        plain = listener.accept()[0] if listener else socket.create_connection((first_host, PORT))
        for _ in range(repeats):
            x.fill(world.rank + 1)
            world.barrier()
            began = time.perf_counter()
            world.all_reduce(x, out=x)
            world.barrier()
            ours.append(time.perf_counter() - began)
            assert (x == 3).all()
            world.barrier()
            began = time.perf_counter()
            plain.sendall(x) if world.rank else plain.recv_into(x, NBYTES, socket.MSG_WAITALL)
            world.barrier()
            bare.append(time.perf_counter() - began)
    print(json.dumps([statistics.median(bare), statistics.median(ours)]))


if __name__ == "__main__":
    _take_part(sys.argv[1], int(sys.argv[2]))
