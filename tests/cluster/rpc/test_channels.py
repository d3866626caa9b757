import asyncio
import contextlib

import grpc
import pytest

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.membership import wire
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.channels import Channel, Peer
from ringleader.cluster.rpc.handshake import Identity
from ringleader.errors import (
    DeadlineExceededError,
    InternalError,
    PeerLostError,
    UnauthenticatedError,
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


def test_a_retry_ends_when_cancelled_at_any_moment():
    async def keep_calling(peer):
        while True:
            async with Channel(peer, Identity(), Settings()) as channel:
                with contextlib.suppress(grpc.RpcError):
                    await channel.call(wire.SERVICE.methods_by_name["Watch"]).read()

    async def cancel_often(peer):
        for turns in range(200):
            task = loop.spawn(keep_calling(peer))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            assert (await asyncio.wait([task], timeout=PATIENCE))[0]

    with addresses(1) as [nobody]:
        loop.run(cancel_often(Peer(nobody)))
