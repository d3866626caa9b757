"""Matches field names in any letter case, and tells a typo from a setting that we pass over.

TensorFlow has hundreds of settings and adds more, so an unknown name cannot simply be refused.
Nor can it simply be skipped: `task_indx: 1` would start a second task 0.
"""

import difflib
import re
from collections.abc import Iterable
from typing import Any

from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted

# Real settings of TensorFlow's that look like one of ours.
_LOOKALIKES = {
    "clusterdevicefilters",
    "devicefilters",
    "collectivenccl",
    "sessioninteropthreadpool",
    "replica",
}


def match(name: str, known: Iterable[str], where: str = "") -> str | None:
    """Return the known field that `name` means, or None if it is unlike any. A typo raises."""
    by_letters = {_letters(field): field for field in known}
    letters = _letters(name[:200])
    if letters in by_letters or letters in _LOOKALIKES:
        return by_letters.get(letters)
    close = difflib.get_close_matches(letters, by_letters, n=1, cutoff=0.7) or [
        field for field in by_letters if len(letters) > 2 and letters in field
    ]
    if close:
        raise InvalidArgumentError(
            f"{where}unknown field {quoted(name)}; did you mean {by_letters[close[0]]!r}?"
        )
    return None


def known_fields(document: dict[str, Any], known: Iterable[str], where: str = "") -> dict[str, Any]:
    """Return the entries of a JSON object that are `known`, under their proper names."""
    fields: dict[str, Any] = {}
    for name, value in document.items():
        field = match(name, known, where)
        if field in fields:
            raise InvalidArgumentError(f"{where}{field} appears twice")
        if field is not None:
            fields[field] = value
    return fields


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
