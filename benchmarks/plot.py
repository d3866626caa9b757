"""Draws every call against the fastest peer at each size."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks import tables
from benchmarks.comparison import Comparison
from benchmarks.launchers import TITLES
from benchmarks.tables import KIB, MIB

COLUMNS = 4
TRANSPORTS = {"shm": ("shared memory", "#0072b2"), "tcp": ("TCP", "#d55e00")}
STYLES = ["o-", "s--", "^:", "d-."]
HEADINGS = {"message": "message, there and back", "halo": "halo exchange"}


def draw(path: str, comparisons: list[Comparison]) -> None:
    """Save a picture with a panel for each call, and the legend in the last."""
    calls = list(comparisons[0].rows)
    columns, lines = min(COLUMNS, len(calls) + 1), len(calls) // COLUMNS + 1
    figure = Figure((2.7 * columns, 2.2 * lines + 0.4), layout="constrained")
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
    for panel, call in zip(panels, calls, strict=False):
        _draw_call(panel, call, comparisons)
    low, high = panels[0].get_ylim()
    for panel in panels[: len(calls)]:
        panel.axhspan(1e-6, 1, color="0.93", zorder=0)
    panels[0].set_ylim(min(low, 0.45), max(high, 2.2))
    for panel in panels[len(calls) :]:
        panel.axis("off")
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    peers = (TITLES[name].split(",")[0] for name in comparisons[0].times if name not in TRANSPORTS)
    figure.suptitle(
        f"How many times faster ringleader is than the fastest of {', '.join(dict.fromkeys(peers))}"
        "\nTCP is compared with TCP. In the grey, a peer is faster.",
        fontsize=11,
        wrap=True,
    )
    figure.savefig(path, dpi=110)


def _draw_call(panel: Axes, call: str, comparisons: list[Comparison]) -> None:
    for transport, (title, colour) in TRANSPORTS.items():
        for comparison, style in zip(comparisons, STYLES, strict=False):
            if (ratio := comparison.ratios.get(f"{transport} vs fastest")) is None:
                continue
            rows, label = comparison.rows[call], f"{title}, {comparison.ranks} ranks"
            # A barrier has no size, so its points stand side by side.
            places = [comparison.cases[row].nbytes or comparison.ranks for row in rows]
            panel.plot(places, ratio[rows], style, color=colour, label=label, ms=3.5, lw=1.3)
    panel.set_xscale("log")
    panel.set_yscale("log")
    if call == "barrier":
        groups = [comparison.ranks for comparison in comparisons]
        panel.set_xticks(groups, [f"{ranks} ranks" for ranks in groups])
        panel.set_xlim(min(groups) / 1.6, max(groups) * 1.6)
    else:
        ticks = [4, KIB, 256 * KIB, 128 * MIB]
        panel.set_xticks(ticks, map(tables.size, ticks))
    panel.yaxis.get_major_locator().set_params(base=2, numticks=20)
    panel.yaxis.set_major_formatter(lambda y, _: f"{y:g}x" if y >= 1 else f"1/{1 / y:g}")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_minor_locator(NullLocator())
    panel.axhline(1, color="0.3", lw=0.8)
    panel.set_title(HEADINGS.get(call, call), fontsize=10)
    panel.tick_params(labelsize=8)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
