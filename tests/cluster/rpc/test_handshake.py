"""Every method of every service, called with bare gRPC."""

import contextlib
import importlib
import re
import socket
import urllib.parse
from pathlib import Path

import grpc
import pytest

import ringleader as rl
from ringleader.cluster.bootstrap.rendezvous_service import RendezvousService
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import handshake, loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.launch.job.addressing import JobAddresses
from ringleader.launch.job.hosts import Hosts
from ringleader.launch.job.supervisor import Supervisor
from tests.harness.certificates import Authority
from tests.harness.processes import addresses, servers
from tests.harness.waiting import PATIENCE

TOKEN = "sécret token"
SCHEMAS = [
    importlib.import_module(f"ringleader.proto.{path.stem}_pb2")
    for path in sorted(Path(__file__).parents[3].glob("proto/*.proto"))
]
METHODS = {
    f"/{service.full_name}/{method.name}": service.name
    for schema in SCHEMAS
    for service in schema.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def address():
    with servers(1, token=TOKEN) as (_, [server]):
        yield server.address


@pytest.fixture(scope="module")
def hosts(address):
    """For each service that a worker lacks, the address of the process that has it."""

    async def receive():
        rendezvous_spec = RendezvousSpec("", "127.0.0.1", (0,), "job", 0, 2, one_host=True)
        return RendezvousService(rendezvous_spec, "127.0.0.1", Settings(token=TOKEN))

    service = loop.run(receive())
    with addresses(3) as [rank, *spare], pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGLEADER_TOKEN", TOKEN)
        job = JobAddresses([rank], None, TOKEN, [*map(Address.parse, spare)])
        supervisor = Supervisor(job.server_def, 1, elects=True)
        launcher = Hosts(job, 1, is_elastic=True)
        patch.undo()
        yield {
            "Rendezvous": f"127.0.0.1:{service.port}",
            "Supervisor": supervisor.info.address,
            "Launcher": spare[1],
        }
        launcher.close()
        supervisor.close()
    loop.run(service.stop())


def greeting(token=TOKEN, version="2", oldest=None, **target):
    headers = handshake.greeting(Identity(), Identity(**target))
    if token:
        headers["authorization"] = f"Bearer {urllib.parse.quote(token)}"
    versions = {"ringleader-version": version, "ringleader-oldest-version": oldest or version}
    return list((headers | versions).items())


def outcome(channel, method, metadata):
    with channel:
        call = channel.unary_stream(method)(b"", metadata=metadata, timeout=PATIENCE)
        with contextlib.suppress(grpc.RpcError):
            list(call)
    return call.code(), call.details()


def plain(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


@pytest.mark.parametrize("method", [*METHODS, REFLECTION])
@pytest.mark.parametrize(("token", "reason"), [("", "no token"), ("guess", "wrong token")])
def test_no_method_is_open(address, hosts, method, token, reason):
    code, details = outcome(plain(hosts.get(METHODS.get(method), address)), method, greeting(token))
    assert code == Code.UNAUTHENTICATED and reason in details and TOKEN not in details


def test_under_mutual_tls_no_method_is_open(tmp_path):
    tls = Authority(tmp_path).issue()
    trusting = grpc.ssl_channel_credentials(Path(tls.ca).read_bytes())
    with servers(1, tls=tls) as (_, [server]):
        for method in [*METHODS, REFLECTION]:
            secure = grpc.secure_channel(server.address, trusting, [("grpc.enable_http_proxy", 0)])
            for channel in (plain(server.address), secure):
                assert outcome(channel, method, greeting(""))[0] == Code.UNAVAILABLE


@pytest.mark.parametrize(
    ("oldest", "newest", "admitted"),
    [("2", "3", True), ("1", "2", True), ("3", "4", False), ("1", "1", False), ("2", "x", False)],
)
def test_another_release_is_admitted_if_it_shares_a_version(address, oldest, newest, admitted):
    metadata = greeting(version=newest, oldest=oldest)
    code, details = outcome(plain(address), "/ringleader.v1.Cluster/Describe", metadata)
    assert code == (Code.OK if admitted else Code.FAILED_PRECONDITION)
    assert admitted or (f"'{newest}'" in details and "this worker speaks version 2" in details)


@pytest.mark.parametrize(
    "method", [m for m in METHODS if not re.search("Rendez|Superv|Launcher", m)]
)
@pytest.mark.parametrize(
    ("metadata", "code", "reason"),
    [
        (
            greeting(version="1"),
            Code.FAILED_PRECONDITION,
            "version '1' and this worker speaks version 2",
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
def test_no_method_serves_a_call_that_is_meant_for_another(address, method, metadata, code, reason):
    found, details = outcome(plain(address), method, metadata)
    assert found == code and reason in details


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
