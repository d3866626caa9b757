"""Wording that error messages share."""

import difflib
from collections.abc import Iterable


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
