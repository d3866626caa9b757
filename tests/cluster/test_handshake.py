"""Every method of every service, called with bare gRPC."""

import socket

import grpc
import pytest

import ringleader as rl
from ringleader.cluster import handshake
from ringleader.cluster.handshake import Identity
from ringleader.proto import cluster_pb2, data_plane_pb2, worker_pb2
from tests.harness.processes import servers
from tests.harness.waiting import PATIENCE

TOKEN = "sécret token"
METHODS = [
    f"/{service.full_name}/{method.name}"
    for schema in (cluster_pb2, data_plane_pb2, worker_pb2)
    for service in schema.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def address():
    with servers(1, token=TOKEN) as (_, [server]):
        yield server.address


def greeting(token=TOKEN, version="1", **target):
    headers = dict(handshake.greeting(Identity(), Identity(**target), token))
    return list((headers | {"ringleader-version": version}).items())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("metadata", "code", "reason"),
    [
        (greeting(token=""), Code.UNAUTHENTICATED, "no token"),
        (greeting(token="guess"), Code.UNAUTHENTICATED, "wrong token"),
        (
            greeting(version="2"),
            Code.FAILED_PRECONDITION,
            "version '2' and this worker speaks version 1",
        ),
        (greeting(cluster_id="other"), Code.PERMISSION_DENIED, "another cluster"),
        (
            greeting(task="/job:ps/replica:0/task:0"),
            Code.FAILED_PRECONDITION,
            "this worker is /job:w",
        ),
        (greeting(incarnation="earlier"), Code.UNAVAILABLE, "restarted"),
    ],
)
def test_no_method_is_open(address, method, metadata, code, reason):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_stream(method)(b"", metadata=metadata, timeout=PATIENCE)
        with pytest.raises(grpc.RpcError):
            list(call)
    assert call.code() == code
    assert reason in call.details()
    assert TOKEN not in call.details()


def test_a_wrong_token_is_not_retried(address):
    with pytest.raises(rl.errors.UnauthenticatedError, match="RINGLEADER_TOKEN"):
        rl.connect(address, token="guess", timeout=None)
    rl.connect(address, token=TOKEN).close()


def test_a_client_refuses_a_mixture_of_clusters():
    with servers(2) as (one, _), servers(2) as (other, _):
        mixture = {"worker": [one.address("/task:0"), other.address("/task:1")]}
        with pytest.raises(rl.errors.FailedPreconditionError, match="different clusters"):
            rl.connect(mixture)


def test_proxy_variables_are_ignored(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:
            ctx.barrier()
            ctx.wait()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
