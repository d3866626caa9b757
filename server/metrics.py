"""Prometheus metrics, over HTTP. Anyone may read them, so they hold only numbers."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import prometheus_client
import threadpoolctl
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ringleader.cluster.config.address import listen
from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import forking, loop
from ringleader.collective.transport import traffic
from ringleader.server.worker_service import WorkerService

MAX_SCRAPERS = 16


class _Handler(WSGIRequestHandler):
    timeout = 5

    def log_message(self, *words: object, **details: object) -> None:
        pass


class _HttpServer(socketserver.ThreadingMixIn, WSGIServer):
    """Limits its connections, which prometheus_client's own server does not."""

    daemon_threads = True

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.server_name, self.server_port = listener.getsockname()[:2]
        self.setup_environ()
        self._capacity = threading.Semaphore(MAX_SCRAPERS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._capacity.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._capacity.release()


class Metrics(Collector):
    """Serves from when it is made until it is closed, on threads of its own."""

    def __init__(self, control_plane: ControlPlane, service: WorkerService) -> None:
        self._control_plane = control_plane
        self._service = service
        self._threads = max((p["num_threads"] for p in threadpoolctl.threadpool_info()), default=1)
        registry = prometheus_client.CollectorRegistry()
        registry.register(self)
        prometheus_client.ProcessCollector(registry=registry)
        interface, port = control_plane.interfaces[0], control_plane.settings.metrics_port
        self._server = _HttpServer(listen(interface, port))
        self._server.set_app(prometheus_client.make_wsgi_app(registry))
        self._thread = threading.Thread(
            target=self._server.serve_forever, name="ringleader-metrics", daemon=True
        )
        self._thread.start()
        forking.listening[self._server] = port

    def collect(self) -> Iterator[Metric]:
        """Give the metrics as they are now."""
        for name, meaning, value in loop.run(self._measure()):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield kind(f"ringleader_{name}", meaning, value)
        meaning = "Bytes that this process has sent on the data plane."
        sent = CounterMetricFamily("ringleader_sent_bytes_total", meaning, labels=["transport"])
        for transport, size in traffic.sent_bytes().items():
            sent.add_metric([transport], size)
        yield sent
        for name, meaning, field in (
            ("gpu_tensor_bytes", "The part of tensor_bytes that is on a GPU.", "used"),
            ("gpu_memory_limit_bytes", "The most that may be.", "limit"),
        ):
            gauge = GaugeMetricFamily(f"ringleader_{name}", meaning, labels=["gpu"])
            for gpu, budget in enumerate(self._service.gpu_budgets):
                gauge.add_metric([str(gpu)], getattr(budget, field))
            if gauge.samples:
                yield gauge

    def close(self) -> None:
        """Free the port."""
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        del forking.listening[self._server]

    async def _measure(self) -> list[tuple[str, str, float]]:
        me, service = self._control_plane.describe(), self._service
        groups = service.plane.statuses()
        waits = [time.monotonic() - call.began for group in groups for call in group.pending]
        worlds = [group for group in groups if group.HasField("epoch")]
        (ops, failed_ops), cache = service.op_counts(), service.files.cache
        refusals = self._control_plane.listener.refusals
        return [
            ("leader", "1 if this task leads.", me.leader == me.task),
            ("has_leader", "1 if this task knows of a leader.", bool(me.leader)),
            ("term", "The number of the latest election.", me.term),
            ("epoch", "The epoch of its group.", max((w.epoch for w in worlds), default=0)),
            ("group_size", "Ranks in its group.", max((len(w.tasks) for w in worlds), default=0)),
            ("clients", "Contexts that are attached.", me.clients),
            ("tensors", "Tensors that it holds, for them or under a name.", me.tensors),
            ("tensor_bytes", "The size of those tensors.", me.tensor_bytes),
            ("published", "Names of which it holds a part.", len(service.publications)),
            ("memory_limit_bytes", "The most that they may take.", service.budget.limit),
            ("compute_threads", "Threads that one kernel may use.", self._threads),
            ("cache_bytes", "Remote files' blocks that it holds.", cache.size),
            ("cache_hits_total", "Blocks that were read from the cache.", cache.hits),
            ("cache_misses_total", "Blocks that were fetched into it.", cache.misses),
            ("queued_ops", "Ops that are waiting or running.", me.queued_ops),
            ("ops_total", "Ops that have ended.", ops),
            ("failed_ops_total", "Ops that have failed or been dropped.", failed_ops),
            ("collectives_total", "Collectives that it has begun.", service.plane.collectives),
            ("pending_calls", "Collectives and messages that are waiting.", len(waits)),
            ("longest_wait_seconds", "The age of the oldest of those.", max(waits, default=0)),
            ("refused_calls_total", "Calls refused at the handshake.", refusals),
        ]
