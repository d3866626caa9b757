"""Looks host names up as the system's other programs do. gRPC's own resolver skips NSS."""

import asyncio
import contextlib
import socket
import threading

from ringleader.cluster.config.address import Address

_pending: dict[str, asyncio.Future[list[str]]] = {}


async def resolve(host: str) -> list[str]:
    """Return a host's IP addresses, best first, or none. Nothing is cached, since names move.

    Each name has a thread of its own, so one that is slow holds up neither the others nor the exit.
    """
    if (address := Address(host, 0)).is_ip:
        return [host]
    if address.is_loopback:
        return address.interfaces()
    if host not in _pending:
        running = asyncio.get_running_loop()
        _pending[host] = running.create_future()

        def work() -> None:
            running.call_soon_threadsafe(_finish, host, _look_up(host))

        try:
            threading.Thread(target=work, name="ringleader-resolver", daemon=True).start()
        except RuntimeError:  # Python starts no thread for an exit handler.
            work()
    return await asyncio.shield(_pending[host])


def _finish(host: str, found: list[str]) -> None:
    _pending.pop(host).set_result(found)


def _look_up(host: str) -> list[str]:
    with contextlib.suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        # Unlike the tuple's first item, this has a link-local address's interface.
        return [socket.getnameinfo(entry[4], socket.NI_NUMERICHOST)[0] for entry in found]
    return []
