"""The token: where it comes from, and the one form in which it is compared."""

import re
import secrets

from ringleader.cluster.config import formats
from ringleader.cluster.config.environment import variable
from ringleader.cluster.config.spec import blame
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

_MAX_BYTES = 1024
_MADE_UP = "made-up-"
# Control characters, and what Python makes of a variable's bytes if they are not UTF-8.
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def resolve(token: str | None) -> str:
    """Return the token from the argument, the variable or the file, or nothing."""
    if not isinstance(token, str | None):
        raise InvalidTypeError(f"the token must be a string, not {type(token).__name__}")
    if token is not None:
        return normalize(token)
    if token := variable("RINGLEADER_TOKEN"):
        with blame("RINGLEADER_TOKEN"):
            return normalize(token)
    if path := variable("RINGLEADER_TOKEN_FILE"):
        with blame("RINGLEADER_TOKEN_FILE"):
            with formats.reading(path) as data:
                token = normalize(formats.decode(data))
            if not token:
                raise InvalidArgumentError(f"{quoted(path)} is empty")
    return token


def normalize(text: str) -> str:
    """Return a token without what editors and shells add to it."""
    if _NOT_TEXT.search(text):
        raise InvalidArgumentError("the token is not text: write random bytes in hex")
    token = re.sub(r"\r+\n", "\n", text.replace("\ufeff", "")).strip()
    if len(token.encode()) > _MAX_BYTES:
        raise InvalidArgumentError(f"the token is longer than {_MAX_BYTES} bytes")
    return token


def make_up() -> str:
    """Return a token for a launcher that was given none."""
    return _MADE_UP + secrets.token_hex(16)


def is_made_up(token: str) -> bool:
    """Whether a token is a launcher's, and not one that the user chose."""
    return token.startswith(_MADE_UP)
