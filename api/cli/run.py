"""`ringleader run`."""

import sys

import click

from ringleader.cli import target
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.environment import split_addresses
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.spec import blame
from ringleader.launch.job import addressing, launcher
from ringleader.launch.local_cluster import MAX_WORKERS

# How long the job of a launcher that has just started may take to answer.
_START_SECONDS = 60.0


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    "ranks",
    type=click.IntRange(1, MAX_WORKERS),
    required=True,
    metavar="N",
    help="Ranks on each host.",
)
@click.option(
    "--hosts",
    metavar="A,B[:PORT],...",
    default="",
    help=f"Every host. Each uses N + 1 ports from PORT, by default {addressing.DEFAULT_PORT}.",
)
@click.option(
    "--host-index", type=click.IntRange(0), metavar="I", help="This host's place in --hosts."
)
@click.option(
    "--max-restarts",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="K",
    help="Restart up to K times: every rank, or with --min-size or --join the one that failed.",
)
@click.option(
    "--min-size",
    type=click.IntRange(1),
    metavar="M",
    help="Go on after a failure while M ranks are left. The script must call regroup.",
)
@click.option(
    "--join",
    metavar="ADDRESS|PID",
    help="Add N ranks to the running job that has a task at ADDRESS, or whose launcher is PID.",
)
@click.argument("script")
@click.argument("arguments", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
def run(
    ranks: int,
    hosts: str,
    host_index: int | None,
    max_restarts: int,
    min_size: int | None,
    join: str | None,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run SCRIPT, a Python file or a command, on N ranks.

    Each line of output is tagged with its rank. The first failure stops every rank and gives the
    exit status; with --min-size, the status is that of the last group's ranks. For several hosts,
    run this on each with its own --host-index.
    """
    program = [script, *arguments]
    if join is not None:
        if hosts or host_index is not None or min_size:
            raise click.UsageError(
                "--join takes no --hosts, --host-index or --min-size: the running job has its own"
            )
        sys.exit(launcher.join(program, ranks, *_find_job(join), max_restarts))
    names = split_addresses(hosts)
    if host_index is None and len(names) > 1:
        raise click.UsageError("--hosts needs --host-index, to say which of them is this one")
    if (host_index or 0) >= max(len(names), 1):
        raise click.UsageError(f"--host-index is {host_index}, but --hosts lists {len(names)}")
    if (min_size or 0) > (total := ranks * max(len(names), 1)):
        raise click.UsageError(f"--min-size is {min_size}, but the job has only {total} ranks")
    sys.exit(launcher.run(program, ranks, names, host_index or 0, max_restarts, min_size))


def _find_job(where: str) -> tuple[str, Settings]:
    """Return the addresses of some of a job's tasks, and the credentials for them."""
    if where.isascii() and where.isdigit():
        job = target.find(where, _START_SECONDS)
        return ",".join(peer.address for peer in job.peers.values()), job.settings
    with blame("--join"):
        for address in split_addresses(where) or [where]:
            Address.parse(address)
    return where, Settings.resolve()
