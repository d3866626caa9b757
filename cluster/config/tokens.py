"""The token: where it comes from, and the one form in which it is compared."""

import contextlib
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
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def resolve(token: str | None) -> str:
    """Return the token from the argument, the variable or the file, or nothing."""
    if not isinstance(token, str | None):
        raise InvalidTypeError(f"the token must be a string, not {type(token).__name__}")
    if token is None and variable("RINGLEADER_TOKEN"):
        token = os.environ["RINGLEADER_TOKEN"]
    if token is not None:
        return from_bytes(token.encode(errors="surrogateescape"))
    if path := variable("RINGLEADER_TOKEN_FILE"):
        with blame("RINGLEADER_TOKEN_FILE"):
            with formats.reading(path) as data:
                token = from_bytes(data)
            if not token:
                raise InvalidArgumentError(f"{quoted(path)} is empty")
    return token or ""


def from_bytes(data: bytes) -> str:
    """Return a token as a string that a child's environment can hold.

    Text loses what editors and shells add to it. Of any other bytes, such as random ones, each
    counts. So do NULs without a byte-order mark, which may not be UTF-16 at all.
    """
    token = None
    with contextlib.suppress(InvalidArgumentError):
        if 0 not in data[:2] and not _CONTROL.search(text := formats.decode(data)):
            token = re.sub(r"\r+\n", "\n", text.replace("\ufeff", "")).strip()
    if len(data if token is None else token.encode()) > _MAX_BYTES:
        raise InvalidArgumentError(f"the token is longer than {_MAX_BYTES} bytes")
    return hashlib.sha256(data).hexdigest() if token is None else token


def make_up() -> str:
    """Return a token for a launcher that was given none."""
    return _MADE_UP + secrets.token_hex(16)


def is_made_up(token: str) -> bool:
    """Whether a token is a launcher's, and not one that the user chose."""
    return token.startswith(_MADE_UP)
