"""`ringleader worker`."""

import os

import click

from ringleader.cluster import environment
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.settings import TRANSPORTS
from ringleader.cluster.spec import blame, whole_number
from ringleader.launch import logs
from ringleader.launch.worker_process import serve
from ringleader.server.server import Server


@click.command()
@click.option(
    "--server-def", metavar="FILE", help="A ServerDef (binary, text or JSON) or TF_CONFIG."
)
@click.option("--cluster", metavar="HOST:PORT,...", help="Every task's address, in order.")
@click.option("--task", type=click.IntRange(0), help="This worker's place in --cluster.")
@click.option("--job", metavar="NAME", help="The job's name in --cluster.  [default: worker]")
@click.option("--transport", type=click.Choice(["auto", *TRANSPORTS]), help="[default: auto]")
@click.option(
    "--liveness-timeout",
    type=click.FloatRange(0.1, 1e6),
    metavar="SECONDS",
    help="Silence after which a peer is lost.  [default: 10]",
)
@click.option(
    "--client-timeout",
    type=click.FloatRange(0.1, 1e6),
    metavar="SECONDS",
    help="Silence after which a client's tensors are freed.  [default: 300]",
)
@click.option("--insecure", is_flag=True, help="Listen on the network without a token.")
@click.option(
    "--log-level",
    type=click.Choice(logs.LEVELS, case_sensitive=False),
    default="info",
    show_default=True,
    envvar="RINGLEADER_LOG_LEVEL",
)
def worker(
    server_def: str | None,
    cluster: str | None,
    task: int | None,
    job: str | None,
    transport: str | None,
    liveness_timeout: float | None,
    client_timeout: float | None,
    insecure: bool,
    log_level: str,
) -> None:
    """Run one worker until SIGTERM or Ctrl-C.

    Each option has a variable, such as RINGLEADER_SERVER_DEF. The token comes only from
    RINGLEADER_TOKEN. With no --server-def or --cluster, TF_CONFIG and launchers' variables are
    read too.
    """
    if server_def and (cluster or task is not None or job):
        raise click.UsageError("--server-def cannot be combined with --cluster, --task or --job")
    logs.show(log_level)
    given = {"TRANSPORT": transport, "LIVENESS_TIMEOUT": liveness_timeout, "TASK": task, "JOB": job}
    given |= {"CLIENT_TIMEOUT": client_timeout, "INSECURE": insecure or None}
    os.environ.update({f"RINGLEADER_{k}": str(v) for k, v in given.items() if v is not None})

    if server_def:
        definition = ServerDef.from_file(server_def)
    elif cluster:
        definition = _from_addresses(environment.split_addresses(cluster))
    else:
        definition = ServerDef.from_env()
    server = Server(definition)
    serve(server, lambda: click.echo(f"{definition.task} is listening on {server.address}"))


def _from_addresses(addresses: list[str]) -> ServerDef:
    job, task = environment.variable("RINGLEADER_JOB"), environment.variable("RINGLEADER_TASK")
    if len(addresses) > 1 and not task:
        raise click.UsageError("--cluster needs --task, to say which of the addresses is this one")
    with blame("--task"):
        index = whole_number(task or 0, 0, max(len(addresses) - 1, 0))
    return ServerDef({job or "worker": addresses}, task_index=index)
