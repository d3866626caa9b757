import socket

import pytest

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.rpc.listener import Listener
from tests.harness.waiting import PATIENCE


def test_a_port_that_was_picked_is_held_until_grpc_has_it(monkeypatch):
    new_server = Listener._new_server

    def after_a_rival(listener):
        with socket.socket() as rival, pytest.raises(OSError, match="in use"):
            rival.bind(("127.0.0.1", listener.port))
        return new_server(listener)

    async def scenario():
        listener = Listener(Identity(), ["127.0.0.1"], 0, Settings(insecure=True), PATIENCE)
        await listener.start()
        await listener.stop()

    monkeypatch.setattr(Listener, "_new_server", after_a_rival)
    loop.run(scenario())
