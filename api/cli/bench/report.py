"""Shows a benchmark's progress and results."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track
from rich.table import Column, Table

from ringleader.cli.bench.measure import Row


def progress(sizes: list[int], title: str) -> Iterable[int]:
    """Go through `sizes`, with a bar if standard error is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return sizes
    # It is drawn only between sizes: a thread that redrew it would disturb the timings.
    return track(sizes, title, console=console, transient=True, auto_refresh=False)


def show(title: str, rows: list[Row]) -> None:
    """Print a table."""
    headings = ("bytes", "calls", "latency (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong")
    table = Table(*(Column(heading, justify="right") for heading in headings), box=None)
    for size, calls, latency, algorithm, bus, wrong in rows:
        rates = f"{algorithm:.3f}", f"{bus:.3f}"
        table.add_row(f"{size:,}", f"{calls:,}", f"{latency:,.1f}", *rates, str(wrong))
    Console(highlight=False).print(title, "", table, sep="\n")


def draw(title: str, rows: list[Row], path: str) -> None:
    """Plot latency and bandwidth against size."""
    from matplotlib.figure import Figure

    figure, sizes = Figure((10, 4), layout="constrained"), [row.bytes for row in rows]
    latency, bandwidth = figure.subplots(1, 2)
    latency.loglog(sizes, [row.latency_us for row in rows], "o-")
    latency.set(xlabel="bytes", ylabel="latency (µs)")
    bandwidth.semilogx(sizes, [row.bus_gb_per_s for row in rows], "o-", label="bus")
    bandwidth.semilogx(sizes, [row.algorithm_gb_per_s for row in rows], "s--", label="algorithm")
    bandwidth.set(xlabel="bytes", ylabel="bandwidth (GB/s)")
    bandwidth.legend()
    figure.suptitle(title)
    figure.savefig(path)
