"""`ringleader status`."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any

import click

from ringleader.cli import target
from ringleader.cli.status.report import gather
from ringleader.client.discovery import DiscoveredCluster
from ringleader.cluster.rpc import loop
from ringleader.core.deadline import Deadline

_REFRESH_SECONDS = 1.0


@click.command()
@target.options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.option("--watch", is_flag=True, help="Refresh every second until Ctrl-C.")
def status(address: str, timeout: float, as_json: bool, watch: bool) -> None:
    """Show a cluster's leader, tasks, groups and tensors, and who is waiting for whom.

    Give any worker's ADDRESS, or the PID of a worker or of what started it: `run`, `up` or a
    program with a LocalCluster.
    """
    reports = _reports(target.find(address, timeout), timeout, watch)
    with contextlib.suppress(KeyboardInterrupt) if watch else contextlib.nullcontext():
        if as_json:
            for report in reports:
                click.echo(json.dumps(report, indent=None if watch else 2))
        else:
            # Imported here because every worker process loads this module, and rich is large.
            from ringleader.cli.status.display import show

            show(reports, watch)


def _reports(view: DiscoveredCluster, timeout: float, watch: bool) -> Iterator[dict[str, Any]]:
    while True:
        refresh = Deadline(_REFRESH_SECONDS)
        yield loop.run(gather(view, timeout))
        if not watch:
            return
        time.sleep(refresh.remaining)
