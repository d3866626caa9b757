"""Network namespaces as hosts, joined by a bridge that leads nowhere else. It needs root."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from typing import NamedTuple


class Host(NamedTuple):
    """A namespace and its address."""

    name: str
    ip: str

    def command(self, *words: object) -> list[str]:
        """Return a command that runs on this host."""
        return ["ip", "netns", "exec", self.name, *map(str, words)]


@contextlib.contextmanager
def hosts(count: int, rate: str | None = None) -> Iterator[list[Host]]:
    """Make `count` hosts. With a `rate`, such as "1gbit", that is all that each can send."""
    prefix = f"ringleader-{os.getpid()}"
    switch, made = (
        f"{prefix}-switch",
        [Host(f"{prefix}-{i}", f"10.77.0.{i + 1}") for i in range(count)],
    )
    with contextlib.ExitStack() as cleanup:
        for name in (switch, *(host.name for host in made)):
            _run(f"ip netns add {name}")
            cleanup.callback(_run, f"ip netns del {name}")
        _run(f"ip -n {switch} link add br0 up type bridge")
        for port, (name, ip) in enumerate(made):
            _run(f"ip -n {name} link add eth0 type veth peer name port{port} netns {switch}")
            _run(f"ip -n {switch} link set port{port} master br0 up")
            _run(f"ip -n {name} addr add {ip}/24 dev eth0")
            _run(f"ip -n {name} link set eth0 up")
            _run(f"ip -n {name} link set lo up")
            if rate:
                _run(
                    f"tc -n {name} qdisc add dev eth0 root tbf rate {rate} burst 256kb latency 10ms"
                )
        yield made


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)
