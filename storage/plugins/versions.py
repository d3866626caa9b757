"""Finds a remote file's version in what its plugin reports, and whether a cache can rely on it."""

import contextlib
import datetime
import email.utils
import time
from collections.abc import Mapping
from typing import Any

# Each of these is new whenever the file's bytes are.
_TAGS = ("ETag", "etag", "generation", "Content-MD5", "Digest", "md5Hash", "sha")
_TIMES = ("Last-Modified", "modify", "mtime", "LastModified", "last_modified", "updated")
# A second for the file's time to move on, and one for the clocks to differ.
_SETTLING_SECONDS = 2


def fields_of(filesystem: Any, path: str, info: Mapping[str, Any]) -> dict[str, Any]:
    """Return whatever would show that a file has changed."""
    fields = {name: info[name] for name in (*_TAGS, *_TIMES) if info.get(name)}
    if not fields:
        with contextlib.suppress(NotImplementedError):
            fields["mtime"] = filesystem.modified(path)
    return fields


def are_conclusive(fields: Mapping[str, Any]) -> bool:
    """Whether the file cannot change from now on and leave these as they are.

    A time in whole seconds misses a second write in the same second, until that is over.
    """
    times = [when for name in _TIMES if (when := _unix_time(fields.get(name))) is not None]
    for tag in (str(fields[name]) for name in _TAGS if name in fields):
        # A weak tag promises nothing of the bytes, and nginx's tag is only the time.
        if not tag.startswith("W/") and not any(f"{int(when):x}" in tag for when in times):
            return True
    return any(when % 1 or when < time.time() - _SETTLING_SECONDS for when in times)


def _unix_time(value: Any) -> float | None:
    if isinstance(value, str):
        value = _parse_time(value)
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
    return float(value) if isinstance(value, int | float) else None


def _parse_time(text: str) -> datetime.datetime | None:
    """Read FTP's form, ISO 8601 or HTTP's. An old FTP server's listing has none of them."""
    with contextlib.suppress(ValueError):
        iso = f"{text[:8]}T{text[8:]}" if text[:14].isdecimal() else text
        return datetime.datetime.fromisoformat(iso)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(text) if text.endswith("GMT") else None
    return None
