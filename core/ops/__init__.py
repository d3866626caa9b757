"""The op table. Importing this package fills it with the pure ops."""

from ringleader.core.ops import creation, elementwise, linalg, manipulation, statistics
from ringleader.core.ops.table import OPS, OpDef, Spec, define, find_op

__all__ = [
    "OPS",
    "OpDef",
    "Spec",
    "creation",
    "define",
    "elementwise",
    "find_op",
    "linalg",
    "manipulation",
    "statistics",
]
