"""The pass that fuses small all-reduces into buckets.

A bucket is sent where its first all-reduce stood. A later one joins if its inputs depend neither on
the bucket nor on a delayed write. Results are unchanged, because every variable sees its ops in the
same order and no other collective is crossed.
"""

from collections.abc import Set
from typing import Any

from ringleader.core.graphs import ops
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Node

# Above this size, copying into and out of a bucket costs more than the call that it saves.
_MAX_FUSED_BYTES = 128 << 10
_MAX_BUCKET_BYTES = 4 << 20


def fuse_all_reduces(graph: Graph, preserve: Set[str]) -> Graph:
    """Make one all-reduce of the small ones that have the same devices, dtype and reduction."""
    buckets = _Buckets(graph)
    for node in graph.nodes:
        small = node.op == "all_reduce" and 0 < node.outputs[0].nbytes <= _MAX_FUSED_BYTES
        known = all(graph.spec(edge).known for edge in node.inputs)
        if small and known and node.name not in preserve:
            buckets.gather(node)
        else:
            buckets.place(node)
    buckets.flush()
    return buckets.builder.finish(graph)


class _Buckets:
    def __init__(self, graph: Graph) -> None:
        self.builder = Builder(graph)
        self._buckets: dict[Any, list[Node]] = {}
        self._bytes = 0
        # The nodes that must come after the open buckets.
        self._waiting: list[Node] = []
        # The names of those nodes and of the bucketed ones. A node that reads one must wait too.
        self._late: set[str] = set()
        # Once a stateful node waits, every later one does, so that they keep their order.
        self._state_waits = False

    def gather(self, node: Node) -> None:
        if self._is_late(node) or self._bytes > _MAX_BUCKET_BYTES:
            self.flush()
        kind = (node.outputs[0].dtype, *sorted(node.attributes.items()))
        self._buckets.setdefault(kind, []).append(node)
        self._bytes += node.outputs[0].nbytes
        self._late.add(node.name)

    def place(self, node: Node) -> None:
        op = node._definition
        if op.takes_context:
            self.flush()
        held_up = self._state_waits or (bool(self._buckets) and op.access in ("update", "assign"))
        if self._is_late(node) or (op.stateful and held_up):
            self._waiting.append(node)
            self._late.add(node.name)
            self._state_waits |= op.stateful
        else:
            self.builder.keep(node)

    def flush(self) -> None:
        for calls in self._buckets.values():
            if len(calls) == 1:
                self.builder.keep(calls[0])
            else:
                self._fuse(calls)
        for node in self._waiting:
            self.builder.keep(node)
        self._buckets, self._waiting, self._late = {}, [], set()
        self._bytes, self._state_waits = 0, False

    def _is_late(self, node: Node) -> bool:
        return any(edge.node in self._late for edge in node.inputs)

    def _fuse(self, calls: list[Node]) -> None:
        builder, first = self.builder, calls[0]
        packed = [
            builder.add(
                ops.bucket, builder.edges(c.inputs[rank] for c in calls), {}, [at], first.site
            )
            for rank, at in enumerate(first.devices)
        ]
        inputs = [node.edges[0] for node in packed]
        fused = builder.add(first._definition, inputs, first.attributes, first.devices, first.site)
        shapes = {"shapes": tuple(call.outputs[0].shape for call in calls)}
        for rank, (edge, at) in enumerate(zip(fused.edges, first.devices, strict=True)):
            parts = builder.add(ops.unbucket, [edge], shapes, [at], first.site)
            builder.forward((call.edges[rank] for call in calls), parts.edges)
