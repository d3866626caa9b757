"""Keeps a forked child from harming its parent.

A child inherits every socket and none of the threads that serve them. If it kept the sockets, the
parent's peers would see no end-of-file when the parent died, and its port would stay taken.
"""

import contextlib
import functools
import ipaddress
import os
import socket
import stat
import weakref

from ringleader.cluster.config.address import Address
from ringleader.core.errors import FailedPreconditionError

# Whether this process is a fork of one that was using the network.
is_child = False

# gRPC does not show its descriptors, so sockets are known by their ends. Each entry lasts as long
# as its key. An end is a port or an address, or for a Unix socket a name.
listening: weakref.WeakKeyDictionary[object, int | str] = weakref.WeakKeyDictionary()
dialled: weakref.WeakKeyDictionary[object, Address | str] = weakref.WeakKeyDictionary()


def refuse_child() -> None:
    """Raise in a forked child."""
    if is_child:
        raise FailedPreconditionError(
            "a forked child cannot use ringleader once its parent has: "
            "start it with multiprocessing's 'spawn' method"
        )


@functools.cache
def arm() -> None:
    """Note that this process is about to use the network."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_close_inherited)


def _close_inherited() -> None:
    global is_child
    if is_child:
        return
    is_child = True
    local, remote = set(listening.values()), set(dialled.values())
    with open(os.devnull, "rb") as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if _is_ours(descriptor, local, remote):
                    # Not closed: whatever holds the number would later close somebody else's.
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _is_ours(descriptor: int, local: set[int | str], remote: set[Address | str]) -> bool:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return False
    # As non-blocking, or a default timeout would change the mode that we share with the parent.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    borrowed = socket.SocketType(type=kind, fileno=descriptor)
    try:
        here = borrowed.getsockname()
        if borrowed.family == socket.AF_UNIX:
            return _name(here) in local or _name(borrowed.getpeername()) in remote
        if borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) != socket.SOCK_STREAM:
            return False
        if here[1] in local:
            return True
        ip, port, *_ = borrowed.getpeername()
        return any(isinstance(end, Address) and _leads_to(end, ip, port) for end in remote)
    finally:
        borrowed.detach()


def _name(address: bytes | str) -> str:
    return os.fsdecode(address).lstrip("\0")


def _leads_to(address: Address, ip: str, port: int) -> bool:
    if address.port != port:
        return False
    try:
        return ipaddress.ip_address(address.host) == ipaddress.ip_address(
            ip.removeprefix("::ffff:")
        )
    except ValueError:
        return True  # A host name, which is not safe to look up after a fork.
