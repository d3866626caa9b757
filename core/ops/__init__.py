"""The op table. Importing this package fills it with every op that needs only its inputs."""

from ringleader.core.ops import (  # noqa: F401
    creation,
    decompositions,
    elementwise,
    fft,
    histograms,
    indexing,
    linalg,
    manipulation,
    ragged,
    random,
    searching,
    statistics,
    variables,
)
from ringleader.core.ops.table import OPS, Dims, OpDef, Spec, define, find_op

__all__ = ["OPS", "Dims", "OpDef", "Spec", "define", "find_op"]
