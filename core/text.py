"""Wording that error messages share, and sizes as people write them."""

import difflib
import re
from collections.abc import Iterable
from fractions import Fraction

from ringleader.core.errors import InvalidArgumentError


def printable(text: str) -> str:
    """Escape control characters, so that text from a file or a peer cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def quoted(value: object, limit: int = 80) -> str:
    """Show a user's value on one short line."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Join items with commas, counting those past `limit` instead of naming them."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a "did you mean" to append to a message, or nothing if no choice is close."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def byte_count(text: str) -> int:
    """Read a size such as 4096, 64K or 1.5GiB. Every unit is a power of 1024."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(?:([KMGT])I?)?B?", text.strip().upper())
    size = match and int(Fraction(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
    if not size:
        raise InvalidArgumentError(f"{quoted(text)} is not a size such as 4, 64K or 16MiB")
    return size


def mebibytes(size: int) -> str:
    """Format a number of bytes."""
    return f"{size / 2**20:,.1f} MiB"
