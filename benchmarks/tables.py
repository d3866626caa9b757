"""Prints results as Markdown, ready for the manual."""

from collections.abc import Iterable, Sequence

import numpy as np

KIB, MIB = 1 << 10, 1 << 20


def size(nbytes: int) -> str:
    """Spell a number of bytes."""
    for unit, scale in (("MiB", MIB), ("KiB", KIB)):
        if nbytes and nbytes % scale == 0:
            return f"{nbytes // scale} {unit}"
    return f"{nbytes:,} B"


def microseconds(seconds: float) -> str:
    """Spell a time."""
    return figures(seconds * 1e6)


def figures(value: float) -> str:
    """Spell a number with about three figures."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def geometric_mean(ratios: np.ndarray) -> float:
    """Average ratios."""
    return float(np.exp(np.log(ratios).mean()))


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print one table."""
    table = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * (width - 1) + ":" for width in widths])
    print(f"\n{title}\n")
    for row in table:
        print("|", " | ".join(map(str.rjust, row, widths)), "|", flush=True)


def verdict(claim: str, figure: str, met: bool) -> None:
    """Print how one target fared."""
    print(f"{'met   ' if met else 'MISSED'}  {claim}: {figure}", flush=True)
