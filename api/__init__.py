"""A distributed collective runtime for NumPy.

`connect` drives many workers from one program. `init` joins the ranks of a program that runs
everywhere. `ringleader.array` makes and combines tensors.
"""

import importlib as _importlib
import os as _os
import typing as _typing

# gRPC reads these when first imported. Its fork handlers crash children that never use it, and
# it would print a line for every peer that shuts down.
_os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
_os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

from ringleader import errors
from ringleader.client.context import Context, connect
from ringleader.client.devices.custom import CustomDevice
from ringleader.client.execution.executor import Executor
from ringleader.client.tensors.ragged import RaggedTensor
from ringleader.client.tensors.tensor import Tensor
from ringleader.cluster.config.spec import ClusterSpec
from ringleader.cluster.config.tls import TLS
from ringleader.cluster.server_def import ServerDef
from ringleader.collective.calls.mailbox import ANY
from ringleader.collective.group import Group
from ringleader.core.graphs.graph import Graph
from ringleader.launch.init import init
from ringleader.launch.local_cluster import LocalCluster
from ringleader.server.server import Server

if _typing.TYPE_CHECKING:
    from ringleader.client.devices.logging_device import LoggingDevice
    from ringleader.client.devices.parallel import ParallelDevice
    from ringleader.client.devices.sharded.device import ShardedDevice
    from ringleader.client.functions.control import case, cond, while_loop
    from ringleader.client.functions.custom_gradients import custom_gradient
    from ringleader.client.functions.function import function
    from ringleader.client.functions.session import Session
    from ringleader.client.gradients.gradient_check import check_gradient
    from ringleader.client.gradients.tape import GradientTape, stop_gradient
    from ringleader.client.io.checkpoint import Checkpoint
    from ringleader.client.io.load_save import load, save
    from ringleader.client.tensors.user_ops import register_op
    from ringleader.client.tensors.variable import Variable
    from ringleader.core.graphs.optimiser import register_pass
    from ringleader.elastic.arrays import run_elastic
    from ringleader.elastic.batches import Batches
    from ringleader.elastic.trainer import Stop

# Workers and ranks never use these, and start sooner without them.
_ON_FIRST_USE = {
    "Batches": "elastic.batches",
    "Checkpoint": "client.io.checkpoint",
    "GradientTape": "client.gradients.tape",
    "LoggingDevice": "client.devices.logging_device",
    "ParallelDevice": "client.devices.parallel",
    "Session": "client.functions.session",
    "ShardedDevice": "client.devices.sharded.device",
    "Stop": "elastic.trainer",
    "Variable": "client.tensors.variable",
    "case": "client.functions.control",
    "check_gradient": "client.gradients.gradient_check",
    "cond": "client.functions.control",
    "custom_gradient": "client.functions.custom_gradients",
    "function": "client.functions.function",
    "load": "client.io.load_save",
    "register_op": "client.tensors.user_ops",
    "register_pass": "core.graphs.optimiser",
    "run_elastic": "elastic.arrays",
    "save": "client.io.load_save",
    "stop_gradient": "client.gradients.tape",
    "while_loop": "client.functions.control",
}

__version__ = "0.2.0"
__all__ = [
    "ANY",
    "TLS",
    "Batches",
    "Checkpoint",
    "ClusterSpec",
    "Context",
    "CustomDevice",
    "Executor",
    "GradientTape",
    "Graph",
    "Group",
    "LocalCluster",
    "LoggingDevice",
    "ParallelDevice",
    "RaggedTensor",
    "Server",
    "ServerDef",
    "Session",
    "ShardedDevice",
    "Stop",
    "Tensor",
    "Variable",
    "case",
    "check_gradient",
    "cond",
    "connect",
    "custom_gradient",
    "errors",
    "function",
    "init",
    "load",
    "register_op",
    "register_pass",
    "run_elastic",
    "save",
    "stop_gradient",
    "while_loop",
]


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})
