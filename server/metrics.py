"""Prometheus metrics, over HTTP. They need no credentials, so they are numbers and nothing else."""

import time
from collections.abc import Iterator

import prometheus_client
import threadpoolctl
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ringleader.cluster import forking, loop
from ringleader.cluster.address import listen
from ringleader.cluster.node import Node
from ringleader.server.worker_service import WorkerService


class Metrics(Collector):
    """Serves from when it is made until it is closed, on threads of its own."""

    def __init__(self, node: Node, service: WorkerService) -> None:
        self._node = node
        self._service = service
        self._threads = max((p["num_threads"] for p in threadpoolctl.threadpool_info()), default=1)
        registry = prometheus_client.CollectorRegistry()
        registry.register(self)
        prometheus_client.ProcessCollector(registry=registry)
        interface, port = node.interfaces[0], node.settings.metrics_port
        listen(interface, port).close()  # For its clear error.
        self._server, self._thread = prometheus_client.start_http_server(port, interface, registry)
        forking.listening[self._server] = port

    def collect(self) -> Iterator[Metric]:
        """Give the metrics as they are now."""
        for name, meaning, value in loop.run(self._measure()):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield kind(f"ringleader_{name}", meaning, value)

    def close(self) -> None:
        """Free the port."""
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        del forking.listening[self._server]

    async def _measure(self) -> list[tuple[str, str, float]]:
        me, service = self._node.describe(), self._service
        members = service.plane.accounts()
        waits = [time.monotonic() - call.began for member in members for call in member.pending]
        worlds = [member for member in members if member.HasField("epoch")]
        ops, failed_ops = service.op_counts()
        return [
            ("leader", "1 if this task leads.", me.leader == me.task),
            ("has_leader", "1 if this task knows of a leader.", bool(me.leader)),
            ("term", "The number of the latest election.", me.term),
            ("epoch", "The epoch of its group.", max((w.epoch for w in worlds), default=0)),
            ("group_size", "Ranks in its group.", max((len(w.tasks) for w in worlds), default=0)),
            ("clients", "Contexts that are attached.", me.clients),
            ("tensors", "Tensors that it holds for them.", me.tensors),
            ("tensor_bytes", "The size of those tensors.", me.tensor_bytes),
            ("memory_limit_bytes", "The most that they may take.", service.budget.limit),
            ("compute_threads", "Threads that one kernel may use.", self._threads),
            ("queued_ops", "Ops that are waiting or running.", me.queued_ops),
            ("ops_total", "Ops that have ended.", ops),
            ("failed_ops_total", "Ops that have failed or been dropped.", failed_ops),
            ("collectives_total", "Collectives that it has begun.", service.plane.collectives),
            ("pending_calls", "Collectives and messages that are waiting.", len(waits)),
            ("longest_wait_seconds", "The age of the oldest of those.", max(waits, default=0)),
            (
                "refused_calls_total",
                "Calls refused at the handshake.",
                self._node.listener.refusals,
            ),
        ]
