"""`ringleader worker`."""

import logging
import os
from collections.abc import Callable
from typing import Any

import click

from ringleader.cluster.config import environment
from ringleader.cluster.config.settings import TRANSPORTS, StorageSettings
from ringleader.cluster.config.spec import blame, whole_number
from ringleader.cluster.server_def import ServerDef
from ringleader.launch import logs, user_modules
from ringleader.launch.worker_process import serve
from ringleader.server.server import Server

_SECONDS = {"type": click.FloatRange(0.1, 1e6), "metavar": "SECONDS"}
_PORT = {"type": click.IntRange(1, 65535), "metavar": "PORT"}


def _option(name: str, meaning: str, **details: Any) -> Callable[[Any], Any]:
    return click.option(name, help=meaning, **details)


@click.command()
@_option("--server-def", "A ServerDef (binary, text or JSON) or TF_CONFIG.", metavar="FILE")
@_option("--cluster", "Every task's address, in order.", metavar="HOST:PORT,...")
@_option("--task", "This worker's place in --cluster.", type=click.IntRange(0), metavar="I")
@_option("--job", "The job's name in --cluster.  [default: worker]", metavar="NAME")
@_option("--lease", "Elect through this Kubernetes Lease.", metavar="[NAMESPACE/]NAME")
@_option(
    "--import",
    "A module or .py file that registers ops. May be repeated.",
    metavar="MODULE",
    multiple=True,
)
@_option("--token-file", "A file that holds the token.", metavar="FILE")
@_option("--tls-ca", "Use TLS, and trust these authorities.", metavar="FILE")
@_option("--tls-cert", "This worker's certificate.", metavar="FILE")
@_option("--tls-key", "That certificate's key.", metavar="FILE")
@_option(
    "--tls-name", "The name in every worker's certificate.  [default: its host]", metavar="NAME"
)
@_option("--insecure", "Listen on the network without credentials.", is_flag=True)
@_option(
    "--transport", "How tensors travel.  [default: auto]", type=click.Choice(["auto", *TRANSPORTS])
)
@_option("--memory-limit", "For clients' tensors.  [default: 80% of all]", metavar="SIZE")
@_option(
    "--data-root",
    "A folder or URL that ops may use. May be repeated.",
    metavar="URL",
    multiple=True,
)
@_option("--cache-size", "For remote files' blocks.  [default: 128M]", metavar="SIZE")
@_option("--cache-block-size", "The size of those blocks.  [default: 4M]", metavar="SIZE")
@_option(
    "--cache-staleness", "When blocks are dropped; 0 is never.  [default: 600]", metavar="SECONDS"
)
@_option(
    "--cache-trust", "How long a file is taken to be unchanged.  [default: 0]", metavar="SECONDS"
)
@_option("--liveness-timeout", "Silence after which a peer is lost.  [default: 10]", **_SECONDS)
@_option("--client-timeout", "The same for a client.  [default: 300]", **_SECONDS)
@_option("--drain-timeout", "For queued ops after SIGTERM.  [default: 20]", metavar="SECONDS")
@_option("--health-port", "A port without TLS for gRPC health checks.", **_PORT)
@_option("--metrics-port", "A port for Prometheus metrics.", **_PORT)
@_option(
    "--log-level",
    "The least that is logged.  [default: info]",
    type=click.Choice(logs.LEVELS, case_sensitive=False),
)
@_option(
    "--log-format",
    "For standard error.  [default: text]",
    type=click.Choice(logs.FORMATS, case_sensitive=False),
)
def worker(server_def: str | None, cluster: str | None, **flags: Any) -> None:
    """Run one worker until SIGTERM or Ctrl-C.

    Each option has a variable, such as RINGLEADER_SERVER_DEF. The token itself comes only from
    RINGLEADER_TOKEN or a file. With no --server-def or --cluster, TF_CONFIG and launchers'
    variables are read too.
    """
    if server_def and (cluster or flags["task"] is not None or flags["job"]):
        raise click.UsageError("--server-def cannot be combined with --cluster, --task or --job")
    imports = flags.pop("import")
    if flags["token_file"]:
        os.environ.pop("RINGLEADER_TOKEN", None)
    flags["data_root"] = StorageSettings.join_roots(flags["data_root"]) or None
    for name, value in flags.items():
        if value is not None and value is not False:
            os.environ[f"RINGLEADER_{name.upper()}"] = str(value)
    logs.show("info")
    user_modules.load(imports)

    if server_def:
        definition = ServerDef.from_file(server_def)
    elif cluster:
        definition = _from_addresses(environment.split_addresses(cluster))
    else:
        definition = ServerDef.from_env()
    server = Server(definition)
    announce = logging.getLogger(__name__).info if logs.is_json() else click.echo
    serve(server, lambda: announce(f"{definition.task} is listening on {server.address}"))


def _from_addresses(addresses: list[str]) -> ServerDef:
    job, task = environment.variable("RINGLEADER_JOB"), environment.variable("RINGLEADER_TASK")
    if len(addresses) > 1 and not task:
        raise click.UsageError("--cluster needs --task, to say which of the addresses is this one")
    with blame("--task"):
        index = whole_number(task or 0, 0, max(len(addresses) - 1, 0))
    return ServerDef({job or "worker": addresses}, task_index=index)
