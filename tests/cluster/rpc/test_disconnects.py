"""Each cause, as the installed grpcio really words it."""

import asyncio
import contextlib
import datetime
import socket
import struct

import grpc
import pytest

import ringleader as rl
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.membership import wire
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.channels import Channel, Peer
from ringleader.cluster.rpc.disconnects import Disconnect, classify
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.rpc.listener import Listener
from ringleader.errors import UnavailableError
from tests.harness.certificates import Authority
from tests.harness.processes import addresses
from tests.harness.waiting import PATIENCE

WATCH = wire.SERVICE.methods_by_name["Watch"]
INSECURE = Settings(insecure=True)
IMPATIENT = Settings(insecure=True, liveness_timeout=0.5)


async def failure(address, settings=INSECURE):
    async with Channel(Peer(address), Identity(), settings) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await channel.call(WATCH, timeout=PATIENCE).read()
    return raised.value


@contextlib.asynccontextmanager
async def listening(handler):
    listener = Listener(Identity(), ["127.0.0.1"], 0, INSECURE, PATIENCE)
    listener.mount(wire.SERVICE, Watch=handler)
    await listener.start()
    try:
        yield listener
    finally:
        await listener.stop()


def test_a_port_with_no_listener():
    with addresses(1) as [nobody]:
        assert classify(loop.run(failure(nobody))) is Disconnect.REFUSED


def test_a_host_that_ignores_the_attempt_to_connect():
    # Linux drops the packet once the backlog is full.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        error = loop.run(failure(str(Address(*full.getsockname())), IMPATIENT))
    assert classify(error) is Disconnect.TIMED_OUT, error


@pytest.mark.parametrize("cause", [Disconnect.CLOSED, Disconnect.RESET, Disconnect.PING_TIMEOUT])
def test_a_connection_that_breaks_during_a_call(cause):
    async def scenario():
        began, proxied = asyncio.Event(), asyncio.Queue()

        async def handler(*_):
            began.set()
            await asyncio.Future()

        async def copy(reader, writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

        async with contextlib.AsyncExitStack() as stack:
            listener = await stack.enter_async_context(listening(handler))
            proxy = await asyncio.start_server(lambda *ends: proxied.put_nowait(ends), "127.0.0.1")
            stack.callback(proxy.close)
            settings = IMPATIENT if cause is Disconnect.PING_TIMEOUT else INSECURE
            call = loop.spawn(failure(str(Address(*proxy.sockets[0].getsockname())), settings))
            from_client, to_client = await proxied.get()
            from_server, to_server = await asyncio.open_connection("127.0.0.1", listener.port)
            stack.callback(to_client.close)
            stack.callback(to_server.close)
            copying = [copy(from_client, to_server), copy(from_server, to_client)]
            copying = [*map(loop.spawn, copying)]
            await began.wait()
            await loop.cancel(*copying)
            if cause is Disconnect.CLOSED:
                to_client.write_eof()
            elif cause is Disconnect.RESET:
                linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                to_client.get_extra_info("socket").setsockopt(*linger)
                to_client.transport.abort()
            return await call

    assert classify(error := loop.run(asyncio.wait_for(scenario(), PATIENCE))) is cause, error


def test_a_server_that_stops_during_a_call():
    async def scenario():
        began = asyncio.Event()

        async def handler(*_):
            began.set()
            await asyncio.Future()

        async with listening(handler) as listener:
            call = loop.spawn(failure(f"127.0.0.1:{listener.port}"))
            await began.wait()
        return await call

    error = loop.run(asyncio.wait_for(scenario(), PATIENCE))
    assert classify(error) is Disconnect.SHUT_DOWN, error


@pytest.mark.parametrize("cause", [cause for cause in Disconnect if cause.name.startswith("TLS")])
def test_a_tls_handshake_that_fails(tmp_path, cause):
    ours = Authority(tmp_path / "ours")
    served = {
        Disconnect.TLS_EXPIRED: lambda: ours.issue(not_after=datetime.datetime(2001, 1, 1)),
        Disconnect.TLS_UNTRUSTED: Authority(tmp_path / "theirs").issue,
        Disconnect.TLS_WRONG_NAME: lambda: ours.issue(hosts=["elsewhere.test"]),
        Disconnect.TLS_ABSENT: lambda: None,
    }[cause]()

    async def scenario():
        # Plain gRPC, since a `Listener` refuses to serve an expired certificate.
        server = grpc.aio.server()
        if served:
            pair = [(tmp_path / path).read_bytes() for path in (served.key, served.cert)]
            port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            return await failure(f"127.0.0.1:{port}", Settings(tls=rl.TLS(ours.path)))
        finally:
            await server.stop(None)

    assert classify(error := loop.run(scenario())) is cause, error


@pytest.mark.parametrize("has_headers", [True, False])
def test_a_handlers_error_about_another_connection_is_not_about_ours(monkeypatch, has_headers):
    def handler(*_):
        raise UnavailableError("the bucket: connection refused")

    if not has_headers:
        monkeypatch.setattr(Listener, "_admit", handler)

    async def scenario():
        async with listening(handler) as listener:
            return await failure(f"127.0.0.1:{listener.port}")

    assert classify(error := loop.run(scenario())) is None
    assert str(Peer("a:1").explain(error)) == "a:1: the bucket: connection refused"
