import concurrent.futures
import contextlib

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

import ringleader as rl
import ringleader.array as xp
from tests.harness.certificates import Authority
from tests.harness.processes import addresses, servers
from tests.harness.waiting import PATIENCE, eventually


def channel_to(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def test_health_needs_no_token_and_reflection_needs_nothing_else():
    with servers(1, token="secret") as (_, [server]), channel_to(server.address) as channel:
        reply = HealthStub(channel).Check(HealthCheckRequest(), timeout=PATIENCE)
        assert reply.status == HealthCheckResponse.SERVING
        asks = [{"list_services": ""}, {"file_containing_symbol": "ringleader.v1.Worker"}]
        services, file = ServerReflectionStub(channel).ServerReflectionInfo(
            (ServerReflectionRequest(**ask) for ask in asks),
            metadata=[("authorization", "Bearer secret")],
        )
        assert "ringleader.v1.Worker" in [s.name for s in services.list_services_response.service]
        assert file.file_descriptor_response.file_descriptor_proto


def test_under_tls_probes_have_a_port_with_nothing_else_on_it(tmp_path, monkeypatch):
    with addresses(1) as [probes]:
        monkeypatch.setenv("RINGLEADER_HEALTH_PORT", probes.rpartition(":")[2])
        with servers(1, tls=Authority(tmp_path).issue()), channel_to(probes) as channel:
            assert HealthStub(channel).Check(HealthCheckRequest()).status == 1
            with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
                channel.unary_unary("/ringleader.v1.Cluster/Describe")(b"")
            with pytest.raises(rl.errors.UnavailableError, match=f"{probes}: the port is in use"):
                rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]})).start()


def test_a_draining_worker_says_so_hands_the_lead_over_and_finishes_its_ops(gate):
    with (
        servers(3) as (spec, running),
        rl.connect(spec) as ctx,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        leader = ctx.leader
        server = running[ctx.tasks.index(leader)]
        queued = (gate.block(leader) + xp.ones(1 << 20, device=leader)) * 2
        with channel_to(server.address) as channel:
            statuses = HealthStub(channel).Watch(HealthCheckRequest(), timeout=PATIENCE)
            assert next(statuses).status == HealthCheckResponse.SERVING
            stopping = pool.submit(server.stop, PATIENCE)
            assert next(statuses).status == HealthCheckResponse.NOT_SERVING
        assert ctx.leader != leader and not stopping.done()
        with rl.connect(spec, mode="sync"), pytest.raises(ConnectionError, match="shutting down"):
            xp.ones(1, device=leader)
        result = pool.submit(queued.numpy)
        gate.open()
        assert (result.result(PATIENCE) == 4).all()
        stopping.result(PATIENCE)


def test_a_dead_clients_ops_do_not_hold_a_drain_up(gate):
    with servers(1) as (spec, [server]):
        with contextlib.closing(rl.connect(spec)):
            queued = gate.block("/task:0") + 1
            eventually(lambda: server._worker.control_plane.describe().queued_ops == 2)
        eventually(lambda: not server._worker.control_plane.describe().clients)
        gate.open()
        server.stop(grace=None)
        with pytest.raises(rl.errors.FailedPreconditionError, match="closed"):
            queued.numpy()
