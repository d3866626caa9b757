"""Calls an op's kernel: sizes its outputs, holds off the process's exit, and words a failure."""

import atexit
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.errors import CancelledError, RingleaderError, translate
from ringleader.core.ops import OpDef, Spec
from ringleader.core.ops.variables import Cell

_STORED: Any = (np.ndarray, Cell)
_computing: set[int] = set()
_exiting: list[bool] = []


def evaluate(op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any]) -> list[Array]:
    """Run an op that needs no context. The caller turns NumPy's warnings off."""
    result = op.kernel(*inputs, **attributes)
    if op.many_outputs:
        return [np.asarray(output) for output in result]
    return [result if isinstance(result, _STORED) else np.asarray(result)]


def compute(op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any]) -> list[Array]:
    """Like `evaluate`, for a kernel that may take long."""
    with computing():
        return evaluate(op, inputs, attributes)


def output_sizes(
    op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any], room: int
) -> list[int]:
    """Check the inputs' shapes, and return each output's bytes, or bounds that fit in `room`."""
    specs = op.infer([Spec(x.dtype, x.shape) for x in inputs], attributes)

    def sizes(length: int) -> list[int]:
        return [Spec(d, tuple(length if n is None else n for n in s)).nbytes for d, s in specs]

    if op.max_length and sum(most := sizes(op.max_length(*inputs))) <= room:
        return most
    return sizes(op.length(*inputs, **attributes) if op.length else 0)


class computing:
    """Delays the process's exit for a block. A class is a microsecond faster than a generator."""

    def __enter__(self) -> None:
        _computing.add(threading.get_ident())
        if _exiting:
            self.__exit__()
            check_exiting()

    def __exit__(self, *exception: object) -> None:
        _computing.discard(threading.get_ident())


def check_exiting() -> None:
    """Stop a thread from starting more work once the process is exiting."""
    if _exiting and threading.current_thread() is not threading.main_thread():
        raise CancelledError("the process is exiting")


@atexit.register
def _finish_kernels() -> None:
    """BLAS hangs or crashes if the process exits under a running kernel."""
    _exiting.append(True)
    while _computing & {thread.ident for thread in threading.enumerate()}:
        time.sleep(0.005)


def located(error: BaseException, op: str, device: str, site: str) -> RingleaderError:
    """Return `error` as it is stored and reported: with its op, its device and the user's line."""
    cause = translate(error)
    return cause.reworded(f"{op} on {device}, submitted at {site}: {cause}")
