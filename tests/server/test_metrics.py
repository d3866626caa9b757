import contextlib
import socket
import threading
import urllib.request

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import ringleader as rl
import ringleader.array as xp
from ringleader.cluster.config.address import Address
from ringleader.server.metrics import MAX_SCRAPERS
from tests.harness.processes import addresses, servers
from tests.harness.waiting import eventually


def scrape(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics"
    ) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = [sample for family in families for sample in family.samples]
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


def test_metrics_follow_the_work(monkeypatch):
    with addresses(1) as [address]:
        monkeypatch.setenv("RINGLEADER_METRICS_PORT", address.rpartition(":")[2])
        monkeypatch.setenv("RINGLEADER_MEMORY_LIMIT", "1.5 GiB")
        for _ in range(2):  # The second finds the port free, and starts from nothing.
            with servers(1) as (spec, _), rl.connect(spec, mode="sync") as ctx:
                (total,) = ctx.all_reduce([xp.ones(100, device=ctx.leader)])
                assert ctx.memory_usage(total.device).tensors == 1
                metrics = scrape(address)
            expected = {"leader": 1, "clients": 1, "tensor_bytes": 800, "collectives_total": 1}
            expected |= {"memory_limit_bytes": 3 << 29, "failed_ops_total": 0, "pending_calls": 0}
            assert {name: metrics[f"ringleader_{name}"] for name in expected} == expected
            assert metrics["ringleader_ops_total"] >= 2 and metrics["process_open_fds"]


def test_metrics_count_names_and_what_is_sent(monkeypatch):
    with addresses(1) as [address]:
        monkeypatch.setenv("RINGLEADER_METRICS_PORT", address.rpartition(":")[2])
        with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx:
            ctx.publish("x", np.ones(100_000))
            ctx.lookup("x").numpy()
            eventually(lambda: scrape(address)["ringleader_sent_bytes_total shm"] >= 800_000)
            metrics = scrape(address)
    sent = [metrics[f"ringleader_sent_bytes_total {name}"] for name in ("shm", "tcp", "grpc")]
    assert sent[0] < 801_000 and sent[1:] == [0, 0]
    assert (metrics["ringleader_published"], metrics["ringleader_tensor_bytes"]) == (1, 800_000)


def test_idle_strangers_get_only_so_many_threads(monkeypatch):
    with addresses(1) as [address]:
        monkeypatch.setenv("RINGLEADER_METRICS_PORT", address.rpartition(":")[2])
        with servers(1):
            with contextlib.ExitStack() as crowd:
                for _ in range(MAX_SCRAPERS + 1):
                    last = crowd.enter_context(socket.create_connection(Address.parse(address)))
                last.settimeout(3)
                assert last.recv(1) == b""
            eventually(lambda: not any("process_request" in t.name for t in threading.enumerate()))
            assert scrape(address)["ringleader_clients"] == 0
