"""The `tcp` transport under TLS."""

import select
import ssl

from ringleader.collective.engine.header import Buffer
from ringleader.collective.transport import tcp

# OpenSSL moves one record of this size in each call.
_RECORD_BYTES = 16 << 10
_MAX_BURST_BYTES = 256 << 10
_BLOCKED = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


class TlsLink:
    """A `Link` over a socket that has finished its TLS handshake."""

    transport = "tcp"
    native = None

    def __init__(self, connection: ssl.SSLSocket) -> None:
        tcp.tune(connection)
        self._socket = connection

    @property
    def unsent(self) -> int:
        """See `Link.unsent`."""
        return tcp.unacknowledged(self._socket)

    def send(self, buffers: list[Buffer]) -> int:
        """See `Link.send`. OpenSSL needs a record that it could not send to be offered again."""
        first, total = memoryview(buffers[0]), 0
        try:
            if len(first) < _RECORD_BYTES:
                return self._socket.send(_one_record(buffers))
            while total + _RECORD_BYTES <= min(len(first), _MAX_BURST_BYTES):
                total += self._socket.send(first[total : total + _RECORD_BYTES])
        except _BLOCKED:
            pass
        except OSError as error:
            _end(error, total)
        return total

    def receive(self, into: memoryview) -> int:
        """See `Link.receive`."""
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

    def arm(self, reading: bool, writing: bool) -> tuple[int, int]:
        """See `Link.arm`."""
        return self._socket.fileno(), select.POLLIN * reading | select.POLLOUT * writing

    def close(self) -> None:
        """See `Link.close`."""
        self._socket.close()


def _end(error: Exception, moved: int) -> None:
    """Report the end of the stream, though not before the bytes that came ahead of it."""
    if isinstance(error, OSError) and error.errno is None and not isinstance(error, ssl.SSLError):
        raise error  # No system call raised it, so a signal's handler did.
    if not moved:
        raise EOFError from None


def _one_record(buffers: list[Buffer]) -> bytearray:
    """Join small buffers, each of which would otherwise cost a record and a packet."""
    record = bytearray()
    for buffer in buffers:
        record += buffer[: _RECORD_BYTES - len(record)]
        if len(record) == _RECORD_BYTES:
            break
    return record
