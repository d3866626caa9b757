"""`host:port` addresses, and the interfaces on which to listen for one."""

import contextlib
import errno
import functools
import ipaddress
import os
import re
import socket
import sys
from typing import NamedTuple, Self

from ringleader.core.errors import InvalidArgumentError, UnavailableError
from ringleader.core.text import quoted

LOOPBACK = "127.0.0.1"

_ADDRESS = re.compile(
    r"(?:grpc://)?(?:\[(?P<literal>[\w:.%]+)\]|(?P<name>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII
)


class Address(NamedTuple):
    """A host name or IP address, without brackets, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read `host:port` or `[ipv6]:port`."""
        match = _ADDRESS.fullmatch(text.strip()) if isinstance(text, str) else None
        if match and int(match["port"]) <= 65535 and (match["name"] or _ip(match["literal"])):
            return cls(match["literal"] or match["name"], int(match["port"]))
        hint = "host:port, with a port up to 65535"
        if isinstance(text, str) and text.count(":") > 1 and not re.search(r"[\[/]", text):
            hint = "brackets around an IPv6 address, as in [::1]:2222"
        raise InvalidArgumentError(f"{quoted(text)} is not an address: expected {hint}")

    @property
    def is_ip(self) -> bool:
        """Whether the host is an IP address, and not a name."""
        return _ip(self.host) is not None

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address."""
        ip = _ip(self.host)
        return ip.is_loopback if ip else self.host.lower() == "localhost"

    def dialable(self) -> Self:
        """Return the address, unless it has the port that means "any"."""
        if self.port == 0:
            raise InvalidArgumentError(f"{self} has port 0, which no peer can dial")
        return self

    def interfaces(self) -> list[str]:
        """Return the IP addresses to listen on, so that peers who dial this address arrive."""
        if _ip(self.host) and _is_local(self.host):
            return [self.host]
        if _ip(self.host) and self.is_loopback:
            raise UnavailableError(f"cannot listen on {self}: this machine has no such address")
        if self.is_loopback:
            return [host for host in ("127.0.0.1", "::1") if _is_local(host)]
        # A name may belong to a Service or a NAT, or resolve here to 127.0.1.1.
        return [every_interface()]

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(interface: str, port: int) -> socket.socket:
    """Return a listening socket, or raise an error that names the port."""
    try:
        return socket.create_server(
            (interface, port), family=_family(interface), dualstack_ipv6=interface == "::"
        )
    except OSError as error:
        reason = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise UnavailableError(f"cannot listen on {Address(interface, port)}: {reason}") from None


def hold_port(until: contextlib.ExitStack) -> int:
    """Pick a port that is free on every interface, and keep it free until the stack closes.

    On Linux the kernel gives nobody the port of a bound socket, and yet a server may listen on it.
    """
    everywhere = every_interface()
    holder = until.enter_context(socket.socket(_family(everywhere)))
    if everywhere == "::":
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((everywhere, 0))
    port: int = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return port


def is_own_name(host: str) -> bool:
    """Whether this machine calls itself `host`. The name need not resolve."""
    return host.lower() == socket.gethostname().lower()


def leads_here(host: str) -> bool:
    """Whether a name or IP address belongs to this machine. It may ask the resolver."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    return any(_is_local(str(address[0])) for *_, address in found)


def own_ip_towards(peer: Address, preferred: str) -> str:
    """Return `preferred` if it is an IP address of this machine, or else the one facing `peer`."""
    if (ip := _ip(preferred)) and not (ip.is_loopback or ip.is_unspecified) and _is_local(str(ip)):
        return preferred
    # Connecting a datagram socket chooses a route and sends nothing.
    with socket.socket(_family(peer.host), socket.SOCK_DGRAM) as probe:
        probe.connect(peer)
        return str(probe.getsockname()[0])


@functools.cache
def host_id() -> str:
    """Return a name that processes share if they have one kernel and one network namespace."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()}/{os.stat('/proc/self/ns/net').st_ino}"
    except OSError:
        return socket.gethostname()


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def every_interface() -> str:
    """Return the address that stands for all of this machine's."""
    return "::" if _is_local("::") else "0.0.0.0"


def _is_local(ip: str) -> bool:
    try:
        with socket.socket(_family(ip)) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True
