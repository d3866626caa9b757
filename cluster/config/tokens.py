"""The token: where it comes from, and which spellings of one are the same."""

import codecs
import hashlib
import os
import re
import secrets

from ringleader.cluster.config import formats
from ringleader.cluster.config.environment import variable
from ringleader.cluster.config.spec import blame
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

_MAX_BYTES = 1024
_MADE_UP = "made-up-"
# UTF-32's marks come first, since one of them begins with UTF-16's.
_MARKED = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def resolve(token: str | None) -> str:
    """Return the token from the argument, the variable or the file, or nothing."""
    if token is None and variable("RINGLEADER_TOKEN"):
        token = os.environ["RINGLEADER_TOKEN"]
    if token is None:
        return _read(path) if (path := variable("RINGLEADER_TOKEN_FILE")) else ""
    if not isinstance(token, str):
        raise InvalidTypeError(f"the token must be a string, not {type(token).__name__}")
    return from_bytes(token.encode(errors="surrogateescape"))


def from_bytes(data: bytes) -> str:
    """Return a token in the one form that is compared, and that a child's environment can hold.

    Text loses what editors and shells add to it. In anything else every byte counts.
    """
    text = _as_text(data)
    if len(data if text is None else text.encode()) > _MAX_BYTES:
        raise InvalidArgumentError(f"the token is longer than {_MAX_BYTES} bytes")
    return hashlib.sha256(data).hexdigest() if text is None else text


def make_up() -> str:
    """Return a token for a launcher that was given none."""
    return _MADE_UP + secrets.token_hex(16)


def is_made_up(token: str) -> bool:
    """Whether a token is a launcher's, and not one that the user chose."""
    return token.startswith(_MADE_UP)


def _read(path: str) -> str:
    with blame("RINGLEADER_TOKEN_FILE"):
        with formats.reading(path) as data:
            token = from_bytes(data)
        if not token:
            raise InvalidArgumentError(f"{quoted(path)} is empty")
    return token


def _as_text(data: bytes) -> str | None:
    encoding = next((name for name, marks in _MARKED.items() if data.startswith(marks)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    if _CONTROL.search(text):
        return None
    return re.sub(r"\r+\n", "\n", text.replace("\ufeff", "")).strip()
