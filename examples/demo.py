"""Three workers elect a leader, multiply and all-reduce, lose their leader, and carry on."""

import os
import subprocess
import sys
import time

import ringleader as rl
import ringleader.array as xp


def square_and_sum(ctx: rl.Context, tasks: list[str]) -> None:
    """Square a matrix on each task, and all-reduce the results."""
    parts = []
    for task in tasks:
        with ctx.device(task):
            m = xp.asarray([[1, 2], [3, 4]], dtype=xp.float32)
            parts.append(m @ m)
    totals = ctx.all_reduce(parts)
    print(f"Submitted {len(tasks)} products and their sum, without waiting: {totals[0]}")
    ctx.wait()
    for total in totals:
        print(f"  {total.device} has {total.numpy().tolist()}")


def show_status(cluster: rl.LocalCluster, task: str) -> None:
    """Run `ringleader status`. Its last column has the transport that each worker's groups use."""
    address = cluster.spec.address(task)
    print(f"\n$ ringleader status {address}", flush=True)
    environment = {**os.environ, "RINGLEADER_TOKEN": cluster.token}
    subprocess.run(
        [sys.executable, "-m", "ringleader", "status", address], env=environment, check=True
    )


began = time.monotonic()
with rl.LocalCluster(3) as cluster, rl.connect(cluster) as ctx:
    print(f"Started three workers from their ServerDefs in {time.monotonic() - began:.1f} s:")
    for task, pid in zip(ctx.tasks, cluster.pids, strict=True):
        print(f"  {task} at {cluster.spec.address(task)}, pid {pid}")
    leader = ctx.leader
    print(f"They elected {leader}.\n")
    square_and_sum(ctx, ctx.tasks)
    show_status(cluster, leader)

    print("\nKilling the leader.")
    began = time.monotonic()
    cluster.kill(leader)
    print(f"The survivors elected {ctx.leader} in {time.monotonic() - began:.1f} s.\n")
    square_and_sum(ctx, [task for task in ctx.tasks if ctx.is_alive(task)])
    show_status(cluster, ctx.leader)
