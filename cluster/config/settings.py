"""Settings that belong to a deployment rather than to a ServerDef."""

import dataclasses
import functools
import math
import os
from typing import Any

from ringleader.cluster.config import tokens, user_secret
from ringleader.cluster.config.environment import number, variable
from ringleader.cluster.config.spec import blame
from ringleader.cluster.config.tls import TLS, credentials
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import byte_count, listing, quoted

TRANSPORTS = ("shm", "tcp", "grpc")


@dataclasses.dataclass(frozen=True)
class StorageSettings:
    """Where a worker may read and write, and how a process caches remote files."""

    data_roots: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    block_size: int = 4 << 20
    cache_size: int = 128 << 20
    staleness: float = 600.0
    trust: float = 0.0

    @staticmethod
    def join_roots(roots: Any) -> str:
        """Return one root, or several, as `RINGLEADER_DATA_ROOT` has them."""
        texts = [*map(str, [roots] if isinstance(roots, str | os.PathLike) else roots)]
        if any("," in text or (os.pathsep in text and "://" not in text) for text in texts):
            raise InvalidArgumentError(f"a data root cannot have , or {os.pathsep} in its name")
        return ",".join(texts)

    @classmethod
    def resolve(cls) -> "StorageSettings":
        """Read the `RINGLEADER_*` variables."""
        roots = variable("RINGLEADER_DATA_ROOT").split(",")
        # A list of paths may also be written as PATH is.
        split = (
            part for root in roots for part in ([root] if "://" in root else root.split(os.pathsep))
        )
        return cls(
            data_roots=tuple(
                r if "://" in r else os.path.abspath(r) for r in map(str.strip, split) if r
            ),
            block_size=_size("RINGLEADER_CACHE_BLOCK_SIZE", cls.block_size),
            cache_size=_size("RINGLEADER_CACHE_SIZE", cls.cache_size),
            staleness=_duration("RINGLEADER_CACHE_STALENESS", cls.staleness, least=0),
            trust=_duration("RINGLEADER_CACHE_TRUST", cls.trust, least=0),
        )


@dataclasses.dataclass(frozen=True)
class Settings:
    """How a process secures its connections, picks transports and judges its peers dead."""

    token: str = dataclasses.field(default="", repr=False)
    tls: TLS | None = None
    insecure: bool = False
    transport: str = "auto"
    liveness_timeout: float = 10.0
    # The rest are for workers. An empty one is off, or takes its default from the machine.
    client_timeout: float = 300.0
    drain_timeout: float = 20.0
    memory_limit: int = 0
    gpu_memory_limit: int = 0
    lease: str = ""
    health_port: int = 0
    metrics_port: int = 0
    storage: StorageSettings = dataclasses.field(default_factory=StorageSettings)

    @classmethod
    def resolve(
        cls,
        *,
        token: str | None = None,
        tls: TLS | None = None,
        insecure: bool = False,
        transport: str = "auto",
    ) -> "Settings":
        """Take each setting from its argument, or else from its `RINGLEADER_*` variable."""
        return cls(
            token=tokens.resolve(token),
            tls=_tls(tls),
            insecure=insecure or _flag("RINGLEADER_INSECURE"),
            transport=_transport(transport),
            liveness_timeout=_duration("RINGLEADER_LIVENESS_TIMEOUT", cls.liveness_timeout),
            client_timeout=_duration("RINGLEADER_CLIENT_TIMEOUT", cls.client_timeout),
            drain_timeout=_duration("RINGLEADER_DRAIN_TIMEOUT", cls.drain_timeout, least=0),
            memory_limit=_size("RINGLEADER_MEMORY_LIMIT"),
            gpu_memory_limit=_size("RINGLEADER_GPU_MEMORY_LIMIT"),
            lease=variable("RINGLEADER_LEASE"),
            health_port=_port("RINGLEADER_HEALTH_PORT"),
            metrics_port=_port("RINGLEADER_METRICS_PORT"),
            storage=StorageSettings.resolve(),
        )

    @property
    def transports(self) -> tuple[str, ...]:
        """The transports that may be used, fastest first."""
        return TRANSPORTS if self.transport == "auto" else (self.transport,)

    @property
    def has_credentials(self) -> bool:
        """Whether there is a token or a certificate. The user's own secret is neither."""
        return bool(self.token or (self.tls and self.tls.cert))

    @property
    def may_face_network(self) -> bool:
        """Whether callers must show a token or a certificate, or the user has waived that."""
        return self.has_credentials or self.insecure

    @functools.cached_property
    def own_secret(self) -> str:
        """The user's own secret, as it was when first needed."""
        return user_secret.load()

    @property
    def required_secret(self) -> str:
        """What our callers must prove, if anything."""
        return self.token if self.may_face_network else self.own_secret


def _tls(tls: TLS | None) -> TLS | None:
    if not isinstance(tls, TLS | None):
        raise InvalidTypeError(f"tls must be a ringleader.TLS, not {type(tls).__name__}")
    if tls := tls or TLS._from_environment():
        credentials(tls, strict=True)
    return tls


def _transport(transport: str) -> str:
    source = "transport"
    if transport == "auto":
        source = "RINGLEADER_TRANSPORT"
        transport = variable(source).lower() or "auto"
    if transport not in (choices := ("auto", *TRANSPORTS)):
        raise InvalidArgumentError(
            f"{source} must be one of {listing(choices)}, not {quoted(transport)}"
        )
    return transport


def _flag(name: str) -> bool:
    text = variable(name).lower()
    if text not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InvalidArgumentError(f"{name} must be true or false, not {quoted(text)}")
    return text in ("1", "true", "yes", "on")


def _duration(name: str, default: float, least: float = 0.1) -> float:
    text = variable(name)
    try:
        value = float(text or default)
    except ValueError:
        value = math.nan
    if not least <= value <= 1e6:
        raise InvalidArgumentError(
            f"{name} must be from {least} to 1e6 seconds, not {quoted(text)}"
        )
    return value


def _size(name: str, default: int = 0) -> int:
    with blame(name):
        return byte_count(text) if (text := variable(name)) else default


def _port(name: str) -> int:
    return number(name, 0, 65535) if variable(name) else 0
