"""The ops that give a worker a function, and that call it.

A function is stored under a handle, like a tensor. So it lives for as long as the client refers to
it, and is lost with the worker.
"""

import contextlib
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.device_name import gpu_named
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, translate
from ringleader.core.graphs import analysis, ops
from ringleader.core.graphs.graph import Graph, parse
from ringleader.core.ops import define
from ringleader.runtime import placement
from ringleader.runtime.call_frame import CallFrame, WorkerCallFrame
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.engines import find_engine
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.ops import collective_ops


class Compiled:
    """A graph that is ready to run. `nbytes` is the size of its definition."""

    def __init__(self, graph: Graph, engine: str, nbytes: int = 0) -> None:
        self.graph, self.nbytes = graph, nbytes
        self._gpus = analysis.gpus_used(graph)
        self._output_gpus = [gpu_named(graph.device(edge)) for edge in graph.outputs]
        # For the host and each GPU: the peak of a call, and how much of that is its outputs.
        self.working_memory = {
            gpu: (analysis.peak_bytes(graph, gpu), analysis.bytes_in(graph, graph.outputs, gpu))
            for gpu in (None, *self._gpus)
        }
        self._engine = find_engine(engine)(graph, bool(self._gpus))

    def run(self, inputs: Any, frame: CallFrame, timed: bool) -> list[Array]:
        """Return the outputs. If `timed`, one more has the seconds that each node took."""
        if len(inputs) != len(self.graph.inputs):
            raise InvalidArgumentError(f"{self.graph.name} takes {len(self.graph.inputs)} inputs")
        timings: dict[str, float] = {}
        inputs = inputs if self._gpus else frame.on_host(inputs)
        outputs = [*self._engine(frame, inputs, timings if timed else None)]
        if self._gpus:
            outputs = placement.deliver(outputs, self._output_gpus)
        if timed:
            outputs.append(np.array([timings.get(node.name, 0.0) for node in self.graph.nodes]))
        return outputs


def _register(context: KernelContext, definition: Array, *, engine: str) -> list[Any]:
    graph = parse(cuda.to_host(definition).tobytes())
    for node in analysis.all_nodes(graph.nodes):
        if node._definition.collective or node.op in ops.FOR_TAPES:
            raise InvalidArgumentError(f"{node.op} cannot be in one task's part of a function")
    return [Compiled(graph, engine, definition.nbytes)]


def _call(
    context: KernelContext,
    function: Any,
    *inputs: Array,
    groups: Any,
    timed: bool,
    contacts: Contacts = (),
) -> list[Array]:
    try:
        if not isinstance(function, Compiled):
            raise InvalidArgumentError("its first input is not a function")
        frame = WorkerCallFrame(context, groups, contacts)
        with contextlib.ExitStack() as memory:
            for gpu, (peak, reserved) in function.working_memory.items():
                memory.enter_context(context.store.borrowed(peak, gpu, reserved=reserved))
            with frame.running():
                return function.run(inputs, frame, timed)
    except Exception as error:
        collective_ops.withdraw(context, translate(error), groups=groups, contacts=contacts)
        raise


register = define("register", _register, lambda x, engine: x, takes_context=True, scales_down=False)
call = define(
    "call",
    _call,
    list,
    many_outputs=True,
    stateful=True,
    takes_context=True,
    stays_on_gpu=True,
    on_skip=collective_ops.withdraw,
)
