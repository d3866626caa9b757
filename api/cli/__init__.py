"""The `ringleader` command. Each subcommand has a module."""

import logging
import sys

import click

from ringleader import __version__
from ringleader.cli.bench import bench
from ringleader.cli.run import run
from ringleader.cli.status import status
from ringleader.cli.trace import trace
from ringleader.cli.up import up
from ringleader.cli.worker import worker
from ringleader.cluster.config.environment import variable
from ringleader.core.errors import RingleaderError

_log = logging.getLogger("ringleader")


@click.group(
    commands=[bench, run, status, trace, up, worker],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="ringleader")
def _ringleader() -> None:
    """A distributed collective runtime for NumPy."""


def main() -> None:
    """Run the command line. An error is one line, not a traceback."""
    try:
        _ringleader(prog_name="ringleader")
    except RingleaderError as error:
        if variable("RINGLEADER_LOG_FORMAT").lower() == "json" and _log.hasHandlers():
            _log.error("%s", error)
            sys.exit(1)
        sys.exit(f"ringleader: {error}")
