"""TLS: the files that a user names, and credentials from what those hold now."""

import contextlib
import dataclasses
import logging
import os
import socket
import ssl
import tempfile
from collections.abc import Iterator
from typing import Self

import grpc

from ringleader.cluster.config import formats
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.environment import variable
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, RingleaderError
from ringleader.core.text import printable

Path = str | os.PathLike[str]

_EXPIRED = 10  # OpenSSL's X509_V_ERR_CERT_HAS_EXPIRED.
_PROBE_SECONDS = 2.0

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, init=False)
class TLS:
    """The paths of PEM files: the authorities to trust, and this process's certificate and key.

    A worker needs all three, and so does a client that has no token. A worker's certificate must
    name its host as the cluster spells it, or else `server_name`. Renewed files are picked up.
    """

    ca: str
    cert: str | None
    key: str | None
    server_name: str | None

    def __init__(
        self,
        ca: Path,
        cert: Path | None = None,
        key: Path | None = None,
        *,
        server_name: str | None = None,
    ) -> None:
        if (cert is None) != (key is None):
            raise InvalidArgumentError("TLS needs both a certificate and its key, or neither")
        if not isinstance(server_name, str | None):
            raise InvalidTypeError("server_name must be a string")
        for name, path in {"ca": ca, "cert": cert, "key": key}.items():
            object.__setattr__(self, name, _absolute(name, path))
        object.__setattr__(self, "server_name", server_name)

    @classmethod
    def _from_environment(cls) -> Self | None:
        ca, cert, key, name = (
            variable(f"RINGLEADER_TLS_{part}") or None for part in ("CA", "CERT", "KEY", "NAME")
        )
        if ca is None and (cert or key or name):
            raise InvalidArgumentError("TLS needs RINGLEADER_TLS_CA as well")
        return cls(ca, cert, key, server_name=name) if ca else None


def _absolute(name: str, path: Path | None) -> str | None:
    if path is None and name != "ca":
        return None
    # Neither error shows the value, which may be a key that was passed in place of its path.
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise InvalidTypeError(f"TLS takes the path of a file as {name}")
    if "-----BEGIN" in text or "\0" in text:
        raise InvalidArgumentError(f"TLS takes the path of a file as {name}, not what it holds")
    return os.path.abspath(text)


class Credentials:
    """One reading of the files, checked, for gRPC and for raw sockets."""

    def __init__(self, tls: TLS) -> None:
        self._ca, self._cert, self._key = (
            (formats.read_text(path).strip() + "\n").encode() if path else None
            for path in (tls.ca, tls.cert, tls.key)
        )
        self._tls = tls
        self.dialling = self._context(ssl.PROTOCOL_TLS_CLIENT)
        # A raw socket's caller has shown its certificate already, to get its ticket.
        self.answering = self._context(ssl.PROTOCOL_TLS_SERVER)
        # Nothing would read a session ticket, and to close a socket with unread bytes resets it.
        self.answering.num_tickets = 0
        if tls.cert and self._has_expired():
            raise InvalidArgumentError(f"{printable(tls.cert)}: the certificate has expired")
        self.for_channel = grpc.ssl_channel_credentials(self._ca, self._key, self._cert)

    def for_server(self, *, mutual: bool) -> grpc.ServerCredentials:
        """Return a server's credentials. With `mutual`, it refuses callers with no certificate."""
        assert self._key and self._cert
        return grpc.ssl_server_credentials(
            [(self._key, self._cert)], self._ca if mutual else None, mutual
        )

    def _has_expired(self) -> bool:
        """Shake hands with ourselves, since the `ssl` module has no other way to read a date."""
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        checking = self._context(ssl.PROTOCOL_TLS_CLIENT)
        checking.check_hostname = False
        caller = checking.wrap_bio(back, there)
        listener = self.answering.wrap_bio(there, back, server_side=True)
        for end in (caller, listener, caller):
            try:
                end.do_handshake()
            except ssl.SSLError as error:
                if getattr(error, "verify_code", None) == _EXPIRED:
                    return True
        return False

    def _context(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        # As gRPC does, trust an intermediate authority without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(cadata=(self._ca or b"").decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InvalidArgumentError(f"{printable(self._tls.ca)}: no PEM certificate") from None
        if self._cert and self._key:
            try:
                with _unlisted_file(self._cert + self._key) as path:
                    context.load_cert_chain(path, password=b"")
            except ssl.SSLError:
                pair = printable(f"{self._tls.cert} and {self._tls.key}")
                raise InvalidArgumentError(
                    f"{pair} are not a PEM certificate and its key, without a password"
                ) from None
        return context


@contextlib.contextmanager
def _unlisted_file(data: bytes) -> Iterator[str]:
    """Give a path for the `ssl` module, which reads keys only from files."""
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("key"), "w+b") if in_memory else tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"


_loaded: dict[TLS, tuple[object, Credentials]] = {}


def credentials(tls: TLS, *, strict: bool = False) -> Credentials:
    """Return credentials from the files as they are now: the same object, if they are unchanged.

    Files are renewed one at a time, so unless `strict`, the last good ones stand in for bad ones.
    """
    stamp = [_stamp(path) for path in (tls.ca, tls.cert, tls.key) if path]
    known_stamp, known = _loaded.get(tls, (None, None))
    if known and stamp == known_stamp and not strict:
        return known
    try:
        fresh = Credentials(tls)
        known = known if known and stamp == known_stamp else fresh
    except RingleaderError as error:
        if strict or not known:
            raise
        _log.warning("keeping the TLS files that were read before: %s", error)
    _loaded[tls] = stamp, known
    return known


def explain_hang_up(address: Address, tls: TLS | None, name: str) -> str:
    """Find out whether TLS is why a worker closes our connections, since gRPC will not say.

    It blocks, and sends nothing but a handshake.
    """
    context = credentials(tls)._context(ssl.PROTOCOL_TLS_CLIENT) if tls else None
    if context is None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with (
        contextlib.suppress(OSError),
        socket.create_connection(address, _PROBE_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=name) as secure,
    ):
        if tls is None:
            return "it uses TLS: pass tls= or set RINGLEADER_TLS_CA"
        # A server judges our certificate after our half of the handshake, and speaks if satisfied.
        with contextlib.suppress(ssl.SSLError, ConnectionError):
            if secure.recv(1):
                return ""
        return "it refuses our certificate" if tls.cert else "it needs a client certificate"
    return ""


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
