"""`ringleader up`."""

import contextlib
import os
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator

import click

from ringleader.cluster.config.environment import variable
from ringleader.launch.local_cluster import MAX_WORKERS, LocalCluster
from ringleader.launch.output.writer import StreamWriter
from ringleader.launch.processes import describe_exit
from ringleader.launch.worker_process import stop_requests

_POLL_SECONDS = 0.1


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

    They read the same variables as `ringleader worker`, such as RINGLEADER_DATA_ROOT. If one
    dies, it says how, and the others carry on.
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
        with _reporting_exits(cluster):
            wait_for_stop()
        writer.close(hurry=lambda: True)


@contextlib.contextmanager
def _reporting_exits(cluster: LocalCluster) -> Iterator[None]:
    """Say on standard error when a worker ends during a block, and how."""
    writer, stopping = StreamWriter(sys.stderr, "standard error", lambda _: None), threading.Event()

    def watch() -> None:
        running = dict(cluster._children)
        while running and not stopping.wait(_POLL_SECONDS):
            for task, child in list(running.items()):
                if (status := child.poll()) is not None:
                    del running[task]
                    news = f"{task} (pid {child.pid}) {describe_exit(status)}"
                    left = f"workers up: {len(running)} of {len(cluster.pids)}"
                    writer.write(f"ringleader: {news}; {left}\n".encode())

    watcher = threading.Thread(target=watch, name="ringleader-up")
    watcher.start()
    try:
        yield
    finally:
        stopping.set()
        watcher.join()
        writer.close(hurry=lambda: True)
