"""`host:port` addresses, and the interfaces on which to listen for one."""

import errno
import functools
import ipaddress
import os
import re
import socket
from typing import NamedTuple, Self

from ringleader.core.errors import InvalidArgumentError, UnavailableError
from ringleader.core.text import quoted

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
    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address."""
        ip = _ip(self.host)
        return ip.is_loopback if ip else self.host.lower() == "localhost"

    def interfaces(self) -> list[str]:
        """Return the IP addresses to listen on, so that peers who dial this address arrive."""
        if _ip(self.host) and _is_local(self.host):
            return [self.host]
        if _ip(self.host) and self.is_loopback:
            raise UnavailableError(f"cannot listen on {self}: this machine has no such address")
        if self.is_loopback:
            return [host for host in ("127.0.0.1", "::1") if _is_local(host)]
        # A name may belong to a Service or a NAT, or resolve here to 127.0.1.1.
        return ["::" if _is_local("::") else "0.0.0.0"]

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


def _is_local(ip: str) -> bool:
    try:
        with socket.socket(_family(ip)) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True
