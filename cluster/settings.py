"""Settings that belong to a deployment rather than to a ServerDef."""

import dataclasses
import math

from ringleader.cluster.environment import variable
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import listing, quoted

TRANSPORTS = ("shm", "tcp", "grpc")
_MAX_TOKEN_LENGTH = 1024


@dataclasses.dataclass(frozen=True)
class Settings:
    """How a process secures its connections, picks transports and judges its peers dead."""

    token: str = dataclasses.field(default="", repr=False)
    insecure: bool = False
    transport: str = "auto"
    liveness_timeout: float = 10.0
    client_timeout: float = 300.0

    @classmethod
    def resolve(
        cls, *, token: str | None = None, insecure: bool = False, transport: str = "auto"
    ) -> "Settings":
        """Take each setting from its argument, or else from its `RINGLEADER_*` variable."""
        if token is None:
            token = variable("RINGLEADER_TOKEN")
        if not isinstance(token, str):
            raise InvalidTypeError(f"the token must be a string, not {type(token).__name__}")
        if len(token.encode(errors="surrogateescape")) > _MAX_TOKEN_LENGTH:
            raise InvalidArgumentError(f"the token is longer than {_MAX_TOKEN_LENGTH} bytes")
        source = "transport"
        if transport == "auto":
            source = "RINGLEADER_TRANSPORT"
            transport = variable(source).lower() or "auto"
        if transport not in (choices := ("auto", *TRANSPORTS)):
            raise InvalidArgumentError(
                f"{source} must be one of {listing(choices)}, not {quoted(transport)}"
            )
        return cls(
            token=token.strip(),
            insecure=insecure or _flag("RINGLEADER_INSECURE"),
            transport=transport,
            liveness_timeout=_duration("RINGLEADER_LIVENESS_TIMEOUT", cls.liveness_timeout),
            client_timeout=_duration("RINGLEADER_CLIENT_TIMEOUT", cls.client_timeout),
        )

    @property
    def transports(self) -> tuple[str, ...]:
        """The transports that may be used, fastest first."""
        return TRANSPORTS if self.transport == "auto" else (self.transport,)


def _flag(name: str) -> bool:
    text = variable(name).lower()
    if text not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InvalidArgumentError(f"{name} must be true or false, not {quoted(text)}")
    return text in ("1", "true", "yes", "on")


def _duration(name: str, default: float) -> float:
    text = variable(name)
    try:
        value = float(text or default)
    except ValueError:
        value = math.nan
    if not 0.1 <= value <= 1e6:
        raise InvalidArgumentError(f"{name} must be from 0.1 to 1e6 seconds, not {quoted(text)}")
    return value
