"""Why a connection failed. gRPC says that only in prose, which is read here and nowhere else."""

import enum

import grpc

# A listener adds this to its own errors, whose text may be about some other connection.
FROM_HANDLER = ("ringleader-from-handler", "1")


class Disconnect(enum.Enum):
    """A cause, and how an error words it."""

    REFUSED = "connection refused"
    PING_TIMEOUT = "it stopped answering pings"
    TIMED_OUT = "the connection timed out"
    CLOSED = "the connection closed"
    RESET = "the connection was reset"
    SHUT_DOWN = "it shut down"
    TLS_EXPIRED = "a certificate has expired"
    TLS_UNTRUSTED = "its certificate is not from an authority that we trust"
    TLS_WRONG_NAME = "its certificate has another name: give that as RINGLEADER_TLS_NAME"
    TLS_ABSENT = "it does not use TLS"


# The first match counts. Releases of grpcio word one cause differently.
_TLS_PHRASES = {
    Disconnect.TLS_EXPIRED: ["expired"],
    Disconnect.TLS_UNTRUSTED: ["certificate_verify_failed"],
    Disconnect.TLS_WRONG_NAME: ["not in peer cert", "hostname verification", "ssl server name"],
    Disconnect.TLS_ABSENT: ["wrong_version_number"],
}
_BROKEN_STREAM = ("internal error from core", "stream removed")
_PHRASES = {
    Disconnect.REFUSED: ["connection refused"],
    Disconnect.PING_TIMEOUT: ["ping timeout", "keepalive"],
    Disconnect.TIMED_OUT: ["timed out", "tcp handshaker shutdown"],
    Disconnect.RESET: ["reset by peer"],
    Disconnect.SHUT_DOWN: ["cancelling all calls"],
    Disconnect.CLOSED: ["socket closed", "broken pipe", *_BROKEN_STREAM],
}
TLS_FAILURES = frozenset(_TLS_PHRASES)


def classify(error: BaseException) -> Disconnect | None:
    """Return why a call's connection failed, or None if it did not or the cause is unknown."""
    if not isinstance(error, grpc.aio.AioRpcError):
        return Disconnect.CLOSED
    text, code = (error.details() or "").lower(), error.code().name
    # If a write meets a dead connection before a read does, the code is INTERNAL or UNKNOWN.
    broken = code in ("INTERNAL", "UNKNOWN") and text.startswith(_BROKEN_STREAM)
    failed = broken or code in ("UNAVAILABLE", "CANCELLED")
    if not failed or FROM_HANDLER in tuple(error.trailing_metadata() or ()):
        return None
    about_tls = any(word in text for word in ("ssl", "tls", "certificate", "hostname"))
    table = _TLS_PHRASES | _PHRASES if about_tls else _PHRASES
    return next((cause for cause in table if any(p in text for p in table[cause])), None)
