import concurrent.futures
import socket

import numpy as np
import psutil
import pytest
import threadpoolctl

import ringleader as rl
import ringleader.array as xp
from ringleader.cluster.config.address import Address
from tests.harness.processes import addresses, servers
from tests.harness.waiting import PATIENCE


def alone(address, **options):
    return rl.ServerDef({"worker": [address]}, **options)


def round_trip(target):
    with rl.connect(target) as ctx, ctx.device(ctx.tasks[0]):
        assert xp.sum(xp.asarray(np.ones(100_000))).numpy() == 100_000


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_a_worker_serves_on_any_loopback_address(monkeypatch, host, transport):
    monkeypatch.setenv("RINGLEADER_TRANSPORT", transport)
    with rl.Server(alone(f"{host}:0")) as server:
        assert server.address.startswith(host)
        round_trip(server.address)
        listening = [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_busy_port_is_an_error(host):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        with pytest.raises(rl.errors.UnavailableError, match=f"{port}: the port is in use"):
            rl.Server(alone(f"{host}:{port}")).start()
    with rl.Server(alone(f"{host}:0")) as first, pytest.raises(ConnectionError, match="in use"):
        rl.Server(alone(first.address)).start()


def test_the_port_field_beats_the_address():
    with (
        addresses(2) as (written, real),
        rl.Server(alone(written, port=Address.parse(real).port)) as s,
    ):
        assert s.address == real
        round_trip(real)


def test_an_open_address_needs_a_token():
    with pytest.raises(rl.errors.FailedPreconditionError, match="RINGLEADER_TOKEN.*--insecure"):
        rl.Server(alone("worker-0.invalid:2222")).start()


def test_join_returns_when_the_server_stops():
    with servers(1) as (_, [server]), concurrent.futures.ThreadPoolExecutor() as pool:
        with pytest.raises(TimeoutError):
            server.join(timeout=0)
        joining = pool.submit(server.join)
        server.stop()
        joining.result(PATIENCE)


def test_the_server_defs_devices_and_threads_are_honoured():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    before = blas_threads()
    with servers(1, cpu_count=3, intra_op_threads=1) as (spec, _), rl.connect(spec) as ctx:
        assert ctx.devices == [f"{ctx.tasks[0]}/device:CPU:{i}" for i in range(3)]
        assert blas_threads() == {1}
    assert blas_threads() == before


def test_inter_op_threads_bound_the_kernels_that_run_at_once(gate):
    with servers(1, inter_op_threads=1) as (spec, _), rl.connect(spec) as ctx:
        gate.block(ctx.tasks[0])
        with ctx.use_executor(rl.Executor()):
            other = xp.ones(1, device=ctx.tasks[0])
        with pytest.raises(TimeoutError):
            other.numpy(timeout=0.2)
        gate.open()
        assert other.numpy() == 1


def test_the_operation_timeout_bounds_a_collective(gate):
    with servers(2, operation_timeout=0.3) as (spec, _), rl.connect(spec) as ctx:
        parts = [xp.ones(1, device=ctx.tasks[0]), gate.block(ctx.tasks[1])]
        late = r"0\.3 s for rank 1 .*\n  rank 1 is running gate, submitted at"
        with pytest.raises(rl.errors.DeadlineExceededError, match=late):
            ctx.all_reduce(parts)[0].numpy()
        gate.open()
