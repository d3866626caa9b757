import grpc
import pytest

from ringleader.cluster.handshake import Identity
from ringleader.cluster.rpc import Peer
from ringleader.errors import InternalError, PeerLostError, UnauthenticatedError

Code = grpc.StatusCode


@pytest.mark.parametrize(
    ("code", "details", "kind"),
    [
        (Code.UNAVAILABLE, "Socket closed", PeerLostError),
        (Code.INTERNAL, "Internal error from Core", PeerLostError),
        (Code.UNKNOWN, "Stream removed", PeerLostError),
        (Code.INTERNAL, "a bug", InternalError),
        (Code.UNAUTHENTICATED, "wrong token", UnauthenticatedError),
    ],
)
def test_a_dead_connection_is_a_lost_peer_whatever_grpc_calls_it(code, details, kind):
    failure = grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)
    error = Peer("a:1", Identity(task="/job:w")).lost(failure)
    assert type(error) is kind and "/job:w at a:1" in str(error)
