"""`ringleader bench`."""

import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator

import click

from ringleader.cli.bench import measure
from ringleader.cluster.bootstrap import launchers
from ringleader.cluster.config.settings import TRANSPORTS
from ringleader.cluster.server_def import ServerDef
from ringleader.collective.group import Group
from ringleader.core import dtypes
from ringleader.core.errors import DataLossError
from ringleader.core.text import byte_count
from ringleader.launch import process_tree
from ringleader.launch.init import init
from ringleader.launch.job import addressing


def _size(context: click.Context, parameter: click.Parameter, text: str) -> int:
    try:
        return byte_count(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _writable(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    """Refuse now, rather than after the measurements."""
    if path and not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise click.BadParameter(f"cannot write in the folder of {path!r}")
    if path and parameter.name == "plot":
        if not importlib.util.find_spec("matplotlib"):
            raise click.BadParameter("it needs matplotlib: pip install matplotlib")
        if not path.lower().endswith((".png", ".svg", ".pdf")):
            raise click.BadParameter("the name must end in .png, .svg or .pdf")
    return path


_file_option = functools.partial(
    click.option, type=click.Path(dir_okay=False), callback=_writable, metavar="FILE"
)


@click.command(context_settings={"show_default": True})
@click.option(
    "-n", "ranks", type=click.IntRange(1, 1024), metavar="N", help="Start N ranks on this machine."
)
@click.option(
    "--collective",
    type=click.Choice(list(measure.BUS_FACTORS)),
    default="all_reduce",
    help="What to time.",
)
@click.option(
    "--dtype", type=click.Choice(measure.DTYPES), default="float32", help="The element type."
)
@click.option(
    "--min-bytes", default="4", callback=_size, metavar="SIZE", help="The smallest array."
)
@click.option("--max-bytes", default="64M", callback=_size, metavar="SIZE", help="The largest.")
@click.option(
    "--transport",
    type=click.Choice(["auto", *TRANSPORTS]),
    default="auto",
    help="How ranks connect.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@_file_option("--output", help="Also write the JSON here.")
@_file_option("--plot", help="Draw the results here.")
def bench(
    ranks: int | None,
    collective: str,
    dtype: str,
    min_bytes: int,
    max_bytes: int,
    transport: str,
    as_json: bool,
    output: str | None,
    plot: str | None,
) -> None:
    """Measure a collective's latency and bandwidth, and check its results.

    Start it on every rank with any launcher, as you would your own program; rank 0 reports.
    With no launcher and no -n, it starts two ranks on this machine.
    """
    if min_bytes > max_bytes:
        raise click.UsageError("--min-bytes is more than --max-bytes")
    # Imported here because every worker process loads this module, and rich is large.
    from ringleader.cli.bench import report

    options = [f"--collective={collective}", f"--dtype={dtype}", f"--transport={transport}"]
    options += [f"--min-bytes={min_bytes}", f"--max-bytes={max_bytes}"]
    with _world(ranks, transport, options) as world:
        sizes = measure.sizes(collective, dtypes.named(dtype), world.size, min_bytes, max_bytes)
        rows = [
            measure.measure(world, collective, dtypes.named(dtype), size)
            for size in (report.progress(sizes, collective) if world.rank == 0 else sizes)
        ]
    if world.rank == 0:
        results = {"version": 1, "collective": collective, "dtype": dtype, "ranks": world.size}
        results |= {"transport": world.transport, "results": [row._asdict() for row in rows]}
        title = f"{collective} of {dtype} on {world.size} ranks over {world.transport}"
        text = json.dumps(results, indent=2)
        if as_json:
            click.echo(text)
        else:
            report.show(title, rows)
        if output:
            with open(output, "w") as file:
                print(text, file=file)
        if plot:
            report.draw(title, rows, plot)
    if any(row.wrong for row in rows):
        raise DataLossError("some results were wrong")


@contextlib.contextmanager
def _world(ranks: int | None, transport: str, options: list[str]) -> Iterator[Group]:
    """Join the launcher's ranks, or else start our own with this process as rank 0."""
    with contextlib.ExitStack() as stack:
        if ranks is None and launchers.describe() is not None:
            yield stack.enter_context(init(transport=transport))
            return
        job = addressing.on_this_host(ranks or 2, stack)
        children: list[process_tree.ProcessTree] = []
        stack.callback(process_tree.end, children)
        command = [sys.executable, "-P", "-m", "ringleader", "bench", *options]
        for rank in range(1, len(job.addresses)):
            env = addressing.environment(job, rank, len(job.addresses))
            # Whatever goes wrong on another rank reaches this one, which reports it once.
            children.append(process_tree.ProcessTree(command, env=env, stderr=subprocess.DEVNULL))
        definition = ServerDef({"worker": job.addresses}, task_index=0)
        yield stack.enter_context(init(definition, transport=transport, token=job.token))
