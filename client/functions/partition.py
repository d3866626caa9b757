"""Cuts a graph into a part for each task, joined by sends, receives and collectives.

Every part keeps the graph's order, and a send never waits for its receive, so the parts cannot
deadlock. A branch or a loop is copied to each task that it touches, with its graphs cut likewise.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from ringleader.core.graphs import analysis, ops
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge, Node
from ringleader.runtime.ops.collective_ops import in_one_process


def devices_used(nodes: Sequence[Node]) -> list[Any]:
    """Return the devices that take part, in order. A constant goes to whoever needs it."""
    used = (n.devices for n in analysis.all_nodes(nodes) if n.op != ops.constant.name)
    ends = (map(g.device, g.outputs) for n in analysis.all_nodes(nodes) for g in n.graphs)
    return list(dict.fromkeys(itertools.chain(*used, *ends)))


def _tasks_of(devices: Any) -> list[str]:
    return list(dict.fromkeys(device.task for device in devices))


class Partition:
    """`parts` has each task's graph. `group_tasks` has all tasks, and then each collective's."""

    def __init__(self, graph: Graph) -> None:
        devices = [*devices_used(graph.nodes), *map(graph.device, graph.outputs)]
        self.first_devices = {device.task: device for device in reversed(devices)}
        self.tasks = _tasks_of(devices)
        self.group_tasks = [tuple(self.tasks)]
        self.tags = itertools.count()
        self.parts = _Cutter(self, graph, self.tasks).cut()
        if len(self.tasks) == 1 and not _exchange(self.parts):
            self.group_tasks = []


def _exchange(parts: dict[str, Graph]) -> bool:
    return any(n.op in ops.EXCHANGES for g in parts.values() for n in analysis.all_nodes(g.nodes))


class _Cutter:
    def __init__(self, whole: Partition, graph: Graph, tasks: Sequence[str]) -> None:
        self._whole, self._graph, self._tasks = whole, graph, tasks
        self._names = Builder(graph)
        # Each node is followed by the sends of its outputs, however late they are needed.
        self._runs: dict[str, dict[str, list[Node]]] = {task: {} for task in tasks}
        self._found: dict[tuple[Edge, str], Edge] = {}

    def cut(self, to_all: bool = False) -> dict[str, Graph]:
        """Return each task's part. With `to_all`, as for a condition, each gets every output."""
        graph = self._graph
        for node in graph.nodes:
            if node.op in ops.CONTROL:
                self._copy_control(node)
            elif node._definition.collective:
                self._share_collective(node)
            elif node.op != ops.constant.name:
                task = node.devices[0].task
                self._put(task, node, node.inputs, range(len(node.outputs)))
        outputs: dict[str, list[Edge]] = {task: [] for task in self._tasks}
        for task, edge in itertools.product(self._tasks, graph.outputs):
            if to_all or graph.device(edge).task == task:
                outputs[task].append(self._need(edge, task))
        return {
            task: Graph(
                graph.name,
                tuple(itertools.chain(*self._runs[task].values())),
                tuple(name for name in graph.inputs if graph[name].devices[0].task == task),
                tuple(outputs[task]),
            )
            for task in self._tasks
        }

    def _put(self, task: str, node: Node, inputs: Any, kept: Any, **changes: Any) -> None:
        """Give a task a node, with some of its inputs and the outputs at positions `kept`."""
        edges = tuple(self._need(edge, task) for edge in inputs)
        if changes or edges != node.inputs:
            devices = tuple(node.devices[p] for p in kept) or (self._whole.first_devices[task],)
            outputs = tuple(node.outputs[p] for p in kept)
            node = node.replace(inputs=edges, outputs=outputs, devices=devices, **changes)
        self._runs[task][node.name] = [node]
        for new, old in enumerate(kept):
            self._found[Edge(node.name, old), task] = Edge(node.name, new)

    def _need(self, edge: Edge, task: str) -> Edge:
        """Return where a task has a value, which is sent there the first time."""
        if (edge, task) not in self._found:
            source, ranks = self._graph[edge.node], self._whole.tasks
            if source.op == ops.constant.name:
                self._put(task, source, (), [0])
                return edge
            home, tag = source.devices[edge.position], next(self._whole.tags)
            sending = {"peer": ranks.index(task), "tag": tag}
            self._runs[home.task][edge.node].append(
                self._new(ops.send.name, (self._found[edge, home.task],), sending, (), home)
            )
            receiving, spec = {"peer": ranks.index(home.task), "tag": tag}, self._graph.spec(edge)
            device = self._whole.first_devices[task]
            arrival = self._new(ops.receive.name, (), receiving, (spec,), device)
            self._runs[task][arrival.name] = [arrival]
            self._found[edge, task] = Edge(arrival.name)
        return self._found[edge, task]

    def _new(self, op: str, inputs: Any, attributes: Any, outputs: Any, device: Any) -> Node:
        return Node(self._names.new_name(op), op, inputs, attributes, outputs, (device,))

    def _share_collective(self, node: Node) -> None:
        tasks = tuple(device.task for device in node.devices[: node.attributes.get("size")])
        group_tasks = self._whole.group_tasks
        if node.devices[0].is_local:
            here = {"collective": node.op, "options": node.attributes["options"]}
            every = range(len(node.outputs))
            self._put(tasks[0], node, node.inputs, every, op=in_one_process.name, attributes=here)
            return
        if tasks not in group_tasks:
            group_tasks.append(tasks)
        call = {**node.attributes, "collective": node.op, "group": group_tasks.index(tasks)}
        if not all(spec.known for spec in node.outputs):
            call["dynamic"] = True
        for task in dict.fromkeys(tasks):
            inputs = [edge for i, edge in enumerate(node.inputs) if tasks[i % len(tasks)] == task]
            kept = [i for i in range(len(node.outputs)) if tasks[i % len(tasks)] == task]
            self._put(task, node, inputs, kept, op=ops.take_part.name, attributes=call)

    def _copy_control(self, node: Node) -> None:
        count, widest = node.attributes.get("deciders", 0), node.graphs[-1]
        deciders, operands = node.inputs[:count], [*analysis.operands(node, widest)]
        condition = None if count else node.graphs[0]
        graph, edges = (condition, condition.outputs) if condition else (self._graph, deciders)
        deciding = [graph.device(edge).task for edge in edges]
        whole, tasks = self._whole, _tasks_of(devices_used([node]))

        def cut_graphs(to_all: bool) -> list[dict[str, Graph]]:
            return [_Cutter(whole, g, tasks).cut(to_all and g is condition) for g in node.graphs]

        # A parallel device's components may branch differently, if they exchange nothing.
        apart = len(tasks) > 1 and sorted(deciding) == sorted(tasks)
        cuts = cut_graphs(to_all=not apart)
        if apart and any(map(_exchange, cuts)):
            apart, cuts = False, cut_graphs(to_all=True)
        for task in tasks:
            own = [e for e in deciders if not apart or self._graph.device(e).task == task]
            graphs = tuple(cut[task] for cut in cuts)
            attributes = {"graphs": graphs} | ({"deciders": len(own)} if own else {})
            inputs = own + [edge for edge, name in operands if widest[name].devices[0].task == task]
            kept = [p for p in range(len(node.outputs)) if node.devices[p].task == task]
            self._put(task, node, inputs, kept, attributes=attributes)
