"""`ringleader up`."""

import os
import shlex
import signal
import sys
import tempfile

import click

from ringleader.cluster.config.environment import variable
from ringleader.launch.local_cluster import MAX_WORKERS, LocalCluster
from ringleader.launch.output.writer import StreamWriter
from ringleader.launch.worker_process import stop_requests


@click.command()
@click.option(
    "-n",
    "workers",
    type=click.IntRange(1, MAX_WORKERS),
    default=3,
    show_default=True,
    metavar="N",
    help="How many.",
)
def up(workers: int) -> None:
    """Run N workers on this machine until Ctrl-C, and print how to connect.

    They read the same variables as `ringleader worker`, such as RINGLEADER_DATA_ROOT.
    """
    with (
        stop_requests() as wait_for_stop,
        LocalCluster(workers) as cluster,
        tempfile.NamedTemporaryFile("w", prefix="ringleader-", suffix=".token") as token_file,
    ):
        addresses = [cluster.spec.address(task) for task in cluster.spec.tasks]
        lines = [
            f"{len(addresses)} workers are up. Ctrl-C stops them."
            if addresses[1:]
            else "1 worker is up. Ctrl-C stops it.",
            "",
        ]
        for task, address, pid in zip(cluster.spec.tasks, addresses, cluster.pids, strict=True):
            lines.append(f"  {task}  {address}  pid {pid}")
        lines += ["", "To connect from another terminal:", ""]
        if variable("RINGLEADER_TOKEN"):
            lines.append("  # with the same RINGLEADER_TOKEN as here")
        else:
            # Output ends up in logs, so the token goes in a file that only this user can read.
            print(cluster.token, file=token_file, flush=True)
            path = shlex.quote(os.path.abspath(token_file.name))
            lines.append(f"  export RINGLEADER_TOKEN=$(cat {path})")
        program = f'import ringleader as rl; print(rl.connect("{addresses[0]}").tasks)'
        lines += [f"  ringleader status {addresses[0]}", f"  python -c '{program}'"]
        signal.signal(signal.SIGTSTP, lambda *_: cluster._suspend())
        # A blocked standard output must not keep us from noticing a signal.
        writer = StreamWriter(
            sys.stdout, "standard output", lambda message: click.echo(message, err=True)
        )
        writer.write(os.fsencode("\n".join(lines) + "\n"))
        wait_for_stop()
        writer.close(hurry=lambda: True)
