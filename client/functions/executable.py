"""Executable: calls a graph, with one op for each stage on each of its tasks."""

import hashlib
import threading
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ringleader.client.dispatch import local_ops, multi_task, placement, submission
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.inference import QUICK_BYTES, Prediction
from ringleader.client.dispatch.values import LocalValue, RemoteValue, Value
from ringleader.client.execution import ordering
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.client import Client
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.functions import stages
from ringleader.client.functions.partition import Partition
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.graphs import analysis, messages, ops
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import OpDef, Spec
from ringleader.runtime.call_frame import CallFrame
from ringleader.runtime.ops import function_ops

# Some nodes' names, and a tensor that will hold the seconds that each took.
Timings: TypeAlias = list[tuple[list[str], Value]]

_STRICTEST_FIRST = ("assign", "update", "fetch", "read")
# Identical parts share a registration, which lasts until the last of them is dropped.
_registered: weakref.WeakValueDictionary[Any, RemoteValue] = weakref.WeakValueDictionary()
_registering = threading.Lock()


class Executable:
    """A graph whose nodes' devices are a context's."""

    def __init__(self, graph: Graph, engine: str) -> None:
        self.graph = graph
        graph = stages.without_gradients(graph)
        self._stages = [
            (stage, (_LocalCall if stage.is_local else _RemoteCall)(stage.graph, engine))
            for stage in stages.split(graph)
        ]
        self._inputs = [Edge(name) for name in graph.inputs]
        self._outputs = [(edge, graph.device(edge)) for edge in graph.outputs]

    def run(self, inputs: Sequence[Value], timings: Timings | None = None) -> list[Value]:
        """Submit a call, and return its outputs."""
        values = dict(zip(self._inputs, inputs, strict=True))
        for stage, call in self._stages:
            results = call.submit([values[edge] for edge in stage.sources], timings)
            values.update(zip(stage.results, results, strict=True))
        return [
            value if (value := values[edge]).device == device else submission.copy(value, device)
            for edge, device in self._outputs
        ]


def local_frame(client: Client) -> CallFrame:
    """Return a frame whose loops end when the thread's executor is cancelled or fails."""
    generation = client.scheduler().generation
    closed = FailedPreconditionError("the context is closed")
    return CallFrame(lambda: generation.error or (closed if client.closed else None))


class _Part:
    """What one task runs."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self.device = graph, device
        self.specs = [*map(graph.spec, graph.outputs)]
        self.timing = Spec(np.dtype(np.float64), (len(graph.nodes),))
        done = analysis.accesses(graph)
        self._accesses = [
            (position, min(done[name], key=_STRICTEST_FIRST.index))
            for position, name in enumerate(graph.inputs)
            if name in done
        ]

    def uses(self, inputs: Sequence[Any]) -> ordering.Uses:
        for position, kind in self._accesses:
            inputs[position].writes += kind in ordering.WRITES
        return [(inputs[position].accesses, kind) for position, kind in self._accesses]

    def outputs(self, results: Sequence[Value], timings: Timings | None) -> Sequence[Value]:
        if self.device.client.logs_placement:
            placement.log_call(self.graph, self.device)
        if timings is not None:
            timings.append(([node.name for node in self.graph.nodes], results[-1]))
        return results[: len(self.specs)]


class _LocalCall(_Part):
    def __init__(self, graph: Graph, engine: str) -> None:
        partition = Partition(graph)
        ((task, graph),) = partition.parts.items()
        super().__init__(graph, partition.first_devices[task])
        compiled = function_ops.Compiled(graph, engine)
        self._op = OpDef(
            "call",
            lambda *xs, **call: compiled.run(xs, **call),
            list,
            many_outputs=True,
            stays_on_gpu=True,
        )
        self._uses_gpus = bool(analysis.gpus_used(graph))
        self._homes = [*map(graph.device, graph.outputs)]
        nodes = list(analysis.all_nodes(graph.nodes))
        small = all(spec.nbytes <= QUICK_BYTES for node in nodes for spec in node.outputs)
        loops = any(node.op in ops.CONTROL - {ops.case.name} for node in nodes)
        self._quick = small and not loops and all(node._definition.scales_down for node in nodes)

    def submit(self, inputs: list[Value], timings: Timings | None) -> Sequence[Value]:
        timed = timings is not None
        specs = self.specs + [self.timing] * timed
        prediction = Prediction(self._op, {}, specs, dynamic=False, quick=self._quick)
        call = {"frame": local_frame(self.device.client), "timed": timed}
        device, uses = self.device, self.uses(inputs)
        if self._uses_gpus:
            homes = self._homes + [device.devices.local] * timed
            results = local_ops.run_with_gpus(prediction, inputs, call, device, uses, homes)
        else:
            results = local_ops.run(prediction, inputs, call, device, uses)
        return self.outputs(results, timings)


class _RemotePart(_Part):
    def __init__(self, graph: Graph, device: Device, engine: str) -> None:
        super().__init__(graph, device)
        homes = map(graph.device, graph.outputs)
        self.homes = [home if home.task == device.task else device for home in homes]
        self._engine, self._definition = engine, messages.encode(graph)
        self._digest = hashlib.sha256(self._definition).digest()
        self._handle: RemoteValue | None = None

    def handle(self) -> RemoteValue:
        """Return the function on the worker, sending it if this connection lacks it."""
        client = self.device.client
        connection, handle = client.connection(self.device.task), self._handle
        if handle is None or handle.connection is not connection or handle.producer.error:
            with _registering:
                handle = _registered.get(key := (connection.id, self._engine, self._digest))
                if handle is None or handle.producer.error:
                    handle = _registered[key] = self._register()
            self._handle = handle
        return handle

    def _register(self) -> RemoteValue:
        definition = LocalValue.of(np.frombuffer(self._definition, np.uint8))
        attributes = {"engine": self._engine}
        # On an executor of its own, so that no failure or cancellation of another can drop it.
        with self.device.client.synchronously(), defer_waits(wait=False):
            (handle,) = submission.run(function_ops.register, [definition], attributes, self.device)
        assert isinstance(handle, RemoteValue)
        return handle


class _RemoteCall:
    def __init__(self, graph: Graph, engine: str) -> None:
        partition = Partition(graph)
        self._group_tasks = partition.group_tasks
        self._parts = [
            _RemotePart(g, partition.first_devices[task], engine)
            for task, g in partition.parts.items()
        ]
        positions = {name: position for position, name in enumerate(graph.inputs)}
        self._sources = [[positions[name] for name in part.graph.inputs] for part in self._parts]
        self._owners = [partition.tasks.index(graph.device(edge).task) for edge in graph.outputs]

    def submit(self, inputs: list[Value], timings: Timings | None) -> Sequence[Value]:
        site, timed, calls = calling_line(), timings is not None, []
        for part, sources in zip(self._parts, self._sources, strict=True):
            own = submission.bring_all([inputs[p] for p in sources], part.device, site)
            specs, homes = part.specs + [part.timing] * timed, part.homes + [part.device] * timed
            operands = [part.handle(), *own]
            calls.append(multi_task.TaskCall(part.device, operands, specs, homes, part.uses(own)))
        results = multi_task.submit(function_ops.call, calls, {"timed": timed}, self._group_tasks)
        pairs = zip(self._parts, results, strict=True)
        each = [iter(part.outputs(own, timings)) for part, own in pairs]
        return [next(each[owner]) for owner in self._owners]
