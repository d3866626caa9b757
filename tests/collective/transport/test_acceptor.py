import contextlib
import socket

import pytest

from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.handshake import Identity, random_id
from ringleader.collective.transport import acceptor
from tests.harness.certificates import Authority
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE


@pytest.fixture
def listener():
    async def make():
        return acceptor.Acceptor(Identity("cluster", "task", random_id()), "127.0.0.1", unix=True)

    made = loop.run(make())
    yield made
    loop.run(made.close())


def answer_to(listener, family, ticket):
    tcp = family == socket.AF_INET
    with socket.socket(family) as caller:
        caller.settimeout(PATIENCE)
        caller.connect(("127.0.0.1", listener.tcp_port) if tcp else f"\0{listener.unix_name}")
        caller.sendall(ticket)
        return caller.recv(100)


def send_receipt(connection, receipt):
    with connection:
        connection.send(receipt)


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_only_the_exact_ticket_is_admitted_and_only_while_it_is_expected(listener, family):
    with listener.expecting(send_receipt) as (ticket, receipt):
        # One byte each of the magic, the version, the cluster, the incarnation and the secret.
        for position in (0, 4, 8, 24, len(ticket) - 1):
            forged = bytearray(ticket)
            forged[position] ^= 1
            assert answer_to(listener, family, forged) == b""
        assert answer_to(listener, family, ticket) == receipt
    assert answer_to(listener, family, ticket) == b""


def test_a_listener_with_the_wrong_receipt_is_refused(listener):
    with (
        listener.expecting(send_receipt) as admission,
        pytest.raises(ConnectionError, match="not the one"),
    ):
        loop.run(
            acceptor.connect_tcp(
                "127.0.0.1", listener.tcp_port, admission._replace(receipt=bytes(16))
            )
        )


@pytest.mark.parametrize(
    ("blocked", "chosen"), [(["connect_unix"], "tcp"), (["connect_unix", "connect_tcp"], "grpc")]
)
def test_a_blocked_transport_falls_back_to_the_next(monkeypatch, blocked, chosen):
    async def refuse(*arguments):
        raise ConnectionRefusedError

    for name in blocked:
        monkeypatch.setattr(acceptor, name, refuse)
    with ranks_of(2) as ranks:
        assert ranks.results(lambda g: (g.transport, int(g.all_reduce(1)))) == [(chosen, 2)] * 2


def test_a_crowd_of_strangers_cannot_keep_a_ticket_holder_out(listener, monkeypatch):
    monkeypatch.setattr(acceptor, "MAX_UNVERIFIED", 8)
    with listener.expecting(send_receipt) as (ticket, receipt), contextlib.ExitStack() as crowd:
        address = "127.0.0.1", listener.tcp_port
        idle = [crowd.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(20)]
        assert answer_to(listener, socket.AF_INET, ticket) == receipt
        assert [stranger.recv(1) for stranger in idle[:12]] == [b""] * 12


def test_under_tls_a_ticket_counts_only_inside_it(tmp_path):
    async def visit(files):
        listener = acceptor.Acceptor(
            Identity("cluster", "task", random_id()), "127.0.0.1", False, files
        )
        try:
            with listener.expecting(send_receipt) as admission:
                where = "127.0.0.1", listener.tcp_port, admission
                (await acceptor.connect_tcp(*where, files, "127.0.0.1")).close()
                for wrong in [(), (files, "elsewhere.test")]:
                    with pytest.raises(OSError):
                        await acceptor.connect_tcp(*where, *wrong)
        finally:
            await listener.close()

    loop.run(visit(Authority(tmp_path).issue()))
