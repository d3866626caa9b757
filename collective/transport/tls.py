"""The `tcp` transport under TLS."""

# ruff: noqa: D102 (`Link` documents its methods)
import ssl

from ringleader.collective.engine.header import Buffer
from ringleader.collective.engine.link import join_prefix
from ringleader.collective.transport import traffic
from ringleader.collective.transport.tcp import TcpLink

# OpenSSL moves one record of this size in each call.
_RECORD_BYTES = 16 << 10
_MAX_BURST_BYTES = 256 << 10
_BLOCKED = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


class TlsLink(TcpLink):
    """A `Link` over a socket that has finished its TLS handshake."""

    def __init__(self, connection: ssl.SSLSocket) -> None:
        super().__init__(connection)
        self.native = None

    def send(self, buffers: list[Buffer]) -> int:
        """OpenSSL needs a record that it could not send to be offered again."""
        first, total = memoryview(buffers[0]), 0
        try:
            if len(first) < _RECORD_BYTES:
                # Each small buffer would otherwise cost a record and a packet.
                total = self._socket.send(join_prefix(buffers, _RECORD_BYTES))
            while total + _RECORD_BYTES <= min(len(first), _MAX_BURST_BYTES):
                total += self._socket.send(first[total : total + _RECORD_BYTES])
        except _BLOCKED:
            pass
        except OSError as error:
            _end(error, total)
        return traffic.count(self.transport, total)

    def receive(self, into: memoryview) -> int:
        total, wanted = 0, min(len(into), _MAX_BURST_BYTES)
        try:
            while total < wanted:
                if not (count := self._socket.recv_into(into[total:wanted])):
                    raise EOFError
                total += count
        except _BLOCKED:
            pass
        except (EOFError, OSError) as error:
            _end(error, total)
        return total


def _end(error: Exception, moved: int) -> None:
    """Report the end of the stream, though not before the bytes that came ahead of it."""
    if isinstance(error, OSError) and error.errno is None and not isinstance(error, ssl.SSLError):
        raise error  # No system call raised it, so a signal's handler did.
    if not moved:
        raise EOFError from None
