"""Finds the cluster for `status` and `trace`, from an address or a process id."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from ringleader.client.discovery import DiscoveredCluster, discover
from ringleader.cluster.config.environment import split_addresses
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.tls import TLS
from ringleader.core.deadline import Deadline
from ringleader.core.errors import NotFoundError, PermissionDeniedError


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the `address` and `timeout` that `find` takes."""
    timeout = click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=3.0,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for a task's answer.",
    )
    return click.argument("address", metavar="ADDRESS|PID")(timeout(command))


def find(address: str, timeout: float) -> DiscoveredCluster:
    """Return the cluster of the worker at an address, or of a launcher or one of its ranks."""
    if not (address.isascii() and address.isdigit()):
        return discover(address, Settings.resolve(), Deadline(timeout), min_tasks=1)
    # A launcher makes up its ports and its token, and only its own user may read them.
    variables = _rank_variables(int(address))
    ca, cert, key, name = (
        variables.get(f"RINGLEADER_TLS_{p}") for p in ("CA", "CERT", "KEY", "NAME")
    )
    files = TLS(ca, cert or None, key or None, server_name=name or None) if ca else None
    settings = Settings.resolve(token=variables.get("RINGLEADER_TOKEN"), tls=files)
    addresses = split_addresses(variables["RINGLEADER_CLUSTER"])
    return discover(addresses, settings, Deadline(timeout), min_tasks=1)


def _rank_variables(pid: int) -> dict[str, str]:
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children")
        for candidate in [*(children.read_text().split() if children.exists() else ()), pid]:
            if candidate != pid and not Path(f"/proc/{candidate}").exists():
                continue
            entries = Path(f"/proc/{candidate}/environ").read_bytes().split(b"\0")
            variables = dict(os.fsdecode(entry).partition("=")[::2] for entry in entries)
            if variables.get("RINGLEADER_CLUSTER"):
                return variables
    except PermissionError:
        raise PermissionDeniedError(f"process {pid} belongs to another user") from None
    except OSError:
        raise NotFoundError(f"there is no process {pid}; an address is host:port") from None
    raise NotFoundError(
        f"process {pid} is neither a `ringleader run` nor the owner of a LocalCluster"
    )
