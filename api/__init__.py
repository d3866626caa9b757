"""A distributed collective runtime for NumPy.

`connect` drives many workers from one program. `init` joins the ranks of a program that runs
everywhere. `ringleader.array` makes and combines tensors.
"""

import os as _os

# gRPC reads these when first imported. Its fork handlers crash children that never use it, and
# it would print a line for every peer that shuts down.
_os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
_os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

from ringleader import errors
from ringleader.client.context import Context, connect
from ringleader.client.executor import Executor
from ringleader.client.tensor import Tensor
from ringleader.cluster.server_def import ServerDef
from ringleader.cluster.spec import ClusterSpec
from ringleader.cluster.tls import TLS
from ringleader.collective.group import Group
from ringleader.launch.local_cluster import LocalCluster
from ringleader.launch.world import init
from ringleader.server.server import Server

__version__ = "0.1.0"
__all__ = [
    "TLS",
    "ClusterSpec",
    "Context",
    "Executor",
    "Group",
    "LocalCluster",
    "Server",
    "ServerDef",
    "Tensor",
    "connect",
    "errors",
    "init",
]
