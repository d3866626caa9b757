"""Calls an op's kernel, and words its failure."""

import atexit
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.errors import CancelledError, RingleaderError, translate
from ringleader.core.ops import OpDef

_computing: set[int] = set()
_exiting = threading.Event()


def compute(op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any]) -> Array:
    """Run a pure op. Call it with NumPy's warnings off: NaN and infinity are results."""
    thread = threading.get_ident()
    try:
        _computing.add(thread)
        if _exiting.is_set() and thread != threading.main_thread().ident:
            raise CancelledError("the process is exiting")
        return np.asarray(op.kernel(*inputs, **attributes))
    finally:
        _computing.discard(thread)


@atexit.register
def _finish_kernels() -> None:
    """BLAS hangs or crashes if the process exits under a running kernel."""
    _exiting.set()
    while _computing & {thread.ident for thread in threading.enumerate()}:
        time.sleep(0.005)


def located(error: BaseException, op: str, device: str, site: str) -> RingleaderError:
    """Return `error` as it is stored and reported: with its op, its device and the user's line."""
    cause = translate(error)
    return cause.reworded(f"{op} on {device}, submitted at {site}: {cause}")
