"""What a URL means, and whether a worker may use it."""

import os
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any, NamedTuple

from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, PermissionDeniedError
from ringleader.core.text import listing, quoted

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+._-]*)://(.*)", re.DOTALL)
_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|(?<=\?)[^\s'\"]+")
# A NUL, or a surrogate, which UTF-8 cannot encode.
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_MAX_LENGTH = 4096


class Url(NamedTuple):
    """`scheme` is empty for a local path."""

    scheme: str
    path: str

    @classmethod
    def parse(cls, url: Any) -> "Url":
        """Read a string or a path."""
        text = os.fspath(url) if isinstance(url, os.PathLike) else url
        if not isinstance(text, str):
            raise InvalidTypeError(f"a URL is a string or a path, not a {type(url).__name__}")
        if not text or len(text) > _MAX_LENGTH or _NOT_TEXT.search(text):
            raise InvalidArgumentError(f"{quoted(without_secrets(text))} is not a path or a URL")
        # Java, and so Spark and Hadoop, write a file's URL with one slash.
        match = _SCHEME.fullmatch(re.sub(r"(?i)^file:/(?!/)", "file:///", text))
        if match is None and "://" in text and "::" in text:
            raise InvalidArgumentError("chained URLs, with ::, are not supported")
        scheme, path = (match[1].lower(), match[2]) if match else ("", text)
        if scheme in ("file", "local"):
            return cls.parse(urllib.parse.unquote(re.sub("^localhost/", "/", path)))
        return cls(scheme, path)

    def anchored(self) -> "Url":
        """Make a local path absolute, so that a later `chdir` does not change its meaning."""
        return self if self.scheme else Url("", os.path.join(os.getcwd(), self.path))

    @property
    def is_private(self) -> bool:
        """Whether the URL names a different file in each process, even on one host."""
        return self.scheme == "memory" if self.scheme else not os.path.isabs(self.path)

    @property
    def whole(self) -> str:
        """The URL as it would be written."""
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def child(self, *names: str) -> "Url":
        """Return something inside this folder."""
        return self._replace(path="/".join([self.path.rstrip("/"), *names]))

    def __str__(self) -> str:
        return quoted(without_secrets(self.whole) if self.scheme else self.path, 400)


def without_secrets(text: str) -> str:
    """Hide the passwords and the queries of URLs, since a query may be a signature."""
    return _SECRETS.sub("***", text) if "://" in text else text


def confine(url: Url, roots: Sequence[Url]) -> Url:
    """Resolve `url`, which must be under a root. A relative path is in the first."""
    if not roots:
        raise PermissionDeniedError(
            f"this worker may not use {url}, or any file: start it with --data-root"
        )
    if not url.scheme and not os.path.isabs(url.path):
        url = roots[0].child(url.path)
    if not url.scheme:
        url = Url("", os.path.realpath(url.path))
    # After a loop of links, realpath leaves the later ones as they are.
    resolved = url.scheme or os.path.realpath(url.path) == url.path
    if resolved and any(_is_under(url, root) for root in roots):
        return url
    raise PermissionDeniedError(f"it is outside this worker's data roots, {listing(roots)}")


def _is_under(url: Url, root: Url) -> bool:
    folder = (root.path if root.scheme else os.path.realpath(root.path)).rstrip("/") + "/"
    if url.scheme != root.scheme or not url.path.startswith(folder if root.path else ""):
        return False
    # Some servers resolve "..", even escaped or after a backslash.
    segments = re.split(r"[/\\]", urllib.parse.unquote(url.path))
    return not url.scheme or ".." not in segments
