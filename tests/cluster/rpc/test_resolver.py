import socket
import threading

import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.certificates import Authority
from tests.harness.processes import finish, python, servers, started
from tests.harness.waiting import PATIENCE


@pytest.fixture
def zone(monkeypatch):
    """For each name that the system's resolver knows, a function that gives its addresses."""
    names, real = {}, socket.getaddrinfo

    def getaddrinfo(host, *rest, **options):
        ips = names[host]() if host in names else [host]
        options["flags"] = socket.AI_NUMERICHOST
        return [entry for ip in ips for entry in real(ip, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


@pytest.mark.parametrize("ips", [["127.0.0.2", "127.0.0.1"], ["::1", "127.0.0.1"]], ids=str)
@pytest.mark.parametrize("secure", [False, True])
def test_each_of_a_names_addresses_is_tried(zone, tmp_path, ips, secure):
    zone["pod.test"] = lambda: ips
    tls = Authority(tmp_path).issue() if secure else None
    with servers(1, tls=tls) as (spec, [server]):
        named = {server.address: server.address.replace("127.0.0.1", "pod.test")}
        with rl.connect(spec, tls=tls, address_map=named) as ctx:
            assert xp.ones(1, device=ctx.tasks[0]).numpy() == [1]


def test_a_slow_name_holds_up_nothing_else_and_is_asked_for_once(zone):
    answer, asked = threading.Event(), []
    zone["slow.test"] = lambda: (asked.append(1), answer.wait(PATIENCE), ["127.0.0.1"])[-1]
    zone["quick.test"] = lambda: ["127.0.0.1"]
    with servers(1) as (_, [server]):
        port = server.address.rpartition(":")[2]
        for _ in range(2):
            with pytest.raises(TimeoutError, match="slow.test"):
                rl.connect(f"slow.test:{port}", timeout=0.1)
        rl.connect(f"quick.test:{port}").close()
        assert asked == [1]
        answer.set()
        rl.connect(f"slow.test:{port}").close()


@pytest.mark.parametrize("host", ["expired-certificate.test", "a..b"])
def test_a_name_that_is_unknown_says_so(zone, host):
    with pytest.raises(TimeoutError, match="its name does not resolve"):
        rl.connect(f"{host}:2222", timeout=0.3)


def test_an_exit_handler_can_look_a_name_up():
    source = """
        import atexit, socket
        from ringleader.cluster.rpc import loop
        from ringleader.cluster.rpc import resolver
        real = socket.getaddrinfo
        socket.getaddrinfo = lambda _, *rest, **options: real("127.0.0.1", *rest, **options)
        loop.run(resolver.resolve("localhost"))
        atexit.register(lambda: print(*loop.run(resolver.resolve("pod.test"))))
    """
    with started(python(source)) as process:
        assert finish(process) == "127.0.0.1"
