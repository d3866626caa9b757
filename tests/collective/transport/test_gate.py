import socket

import pytest

from ringleader.cluster import loop
from ringleader.cluster.handshake import Identity, random_id
from ringleader.collective.transport import gate, lifeline
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE


@pytest.fixture
def entrance():
    async def make():
        return gate.Gate(Identity("cluster", "task", random_id()), "127.0.0.1", unix=True)

    made = loop.run(make())
    yield made
    loop.run(made.close())


def answer_to(entrance, family, ticket):
    tcp = family == socket.AF_INET
    with socket.socket(family) as caller:
        caller.settimeout(PATIENCE)
        caller.connect(("127.0.0.1", entrance.tcp_port) if tcp else f"\0{entrance.unix_name}")
        caller.sendall(ticket)
        return caller.recv(100)


def welcome(connection, receipt):
    with connection:
        connection.send(receipt)


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_only_the_exact_ticket_is_admitted_and_only_while_it_is_expected(entrance, family):
    with entrance.expecting(welcome) as (ticket, receipt):
        # One byte each of the magic, the version, the cluster, the incarnation and the secret.
        for position in (0, 4, 8, 24, len(ticket) - 1):
            forged = bytearray(ticket)
            forged[position] ^= 1
            assert answer_to(entrance, family, forged) == b""
        assert answer_to(entrance, family, ticket) == receipt
    assert answer_to(entrance, family, ticket) == b""


def test_a_listener_with_the_wrong_receipt_is_refused(entrance):
    with (
        entrance.expecting(welcome) as admission,
        pytest.raises(ConnectionError, match="not the one"),
    ):
        loop.run(
            gate.enter_tcp("127.0.0.1", entrance.tcp_port, admission._replace(receipt=bytes(16)))
        )


@pytest.mark.parametrize(
    ("blocked", "chosen"), [(["enter_unix"], "tcp"), (["enter_unix", "enter_tcp"], "grpc")]
)
def test_a_blocked_transport_falls_back_to_the_next(monkeypatch, blocked, chosen):
    async def refuse(*arguments):
        raise ConnectionRefusedError

    for name in blocked:
        monkeypatch.setattr(lifeline.gate, name, refuse)
    with ranks_of(2) as ranks:
        assert ranks.results(lambda g: (g.transport, int(g.all_reduce(1)))) == [(chosen, 2)] * 2
