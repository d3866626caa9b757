import asyncio
import contextlib
import socket

import grpc
import pytest

from ringleader.cluster import loop
from ringleader.cluster.handshake import Identity
from ringleader.cluster.membership import messages
from ringleader.cluster.rpc import Channel, Peer, was_refused
from ringleader.cluster.settings import Settings
from ringleader.errors import (
    DeadlineExceededError,
    InternalError,
    PeerLostError,
    UnauthenticatedError,
    UnavailableError,
)
from tests.harness.processes import addresses
from tests.harness.waiting import PATIENCE

Code = grpc.StatusCode


@pytest.mark.parametrize(
    ("code", "details", "kind"),
    [
        (Code.UNAVAILABLE, "Socket closed", PeerLostError),
        (Code.INTERNAL, "Internal error from Core", PeerLostError),
        (Code.UNKNOWN, "Stream removed", PeerLostError),
        (Code.DEADLINE_EXCEEDED, "Stream removed (Deadline Exceeded)", DeadlineExceededError),
        (Code.INTERNAL, "a bug", InternalError),
        (Code.UNAUTHENTICATED, "wrong token", UnauthenticatedError),
    ],
)
def test_a_dead_connection_is_a_lost_peer_whatever_grpc_calls_it(code, details, kind):
    failure = grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)
    error = Peer("a:1", Identity(task="/job:w")).lost(failure)
    assert type(error) is kind and "/job:w at a:1" in str(error)


@pytest.mark.parametrize("host", ["pod.test", "expired-orders.test"])
def test_a_name_server_that_refuses_says_nothing_of_the_peer(host):
    async def refuse(server):
        while True:
            query, client = await asyncio.get_running_loop().sock_recvfrom(server, 4096)
            server.sendto(query[:2] + b"\x81\x85" + query[4:], client)  # A reply, of REFUSED.

    async def call(server):
        refusing = loop.spawn(refuse(server))
        target = f"dns://127.0.0.1:{server.getsockname()[1]}/{host}:2222"
        try:
            async with grpc.aio.insecure_channel(
                target, [("grpc.enable_http_proxy", 0)]
            ) as channel:
                await channel.unary_unary("/any/Method")(b"", timeout=PATIENCE)
        finally:
            await loop.cancel(refusing)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        with pytest.raises(grpc.RpcError) as failure:
            loop.run(call(server))
    error = Peer(f"{host}:2222").explain(failure.value)
    assert not was_refused(failure.value)
    assert type(error) is UnavailableError and "its name does not resolve" in str(error)


def test_a_retry_ends_when_cancelled_at_any_moment():
    async def keep_calling(peer):
        while True:
            async with Channel(peer, Identity(), Settings()) as channel:
                with contextlib.suppress(grpc.RpcError):
                    await channel.call(messages.SERVICE.methods_by_name["Watch"]).read()

    async def cancel_often(peer):
        for turns in range(200):
            task = loop.spawn(keep_calling(peer))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            assert (await asyncio.wait([task], timeout=PATIENCE))[0]

    with addresses(1) as [nobody]:
        loop.run(cancel_often(Peer(nobody)))
