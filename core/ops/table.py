"""What an op is, and the one table that clients and workers both read.

An op's kernel and its rule take the same arguments: inputs by position, attributes by keyword.
The kernel gets arrays and must leave them alone. The rule gets their `Spec`s, predicts the
output's, and raises for anything that a dtype or a shape shows to be wrong.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ringleader.core.dtypes import DType, Shape
from ringleader.core.errors import AlreadyExistsError, NotFoundError
from ringleader.core.text import quoted, suggestion


class Spec(NamedTuple):
    """What is known of a tensor before it is computed."""

    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> int:
        """The size of the tensor's data."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclasses.dataclass(frozen=True, eq=False)
class OpDef:
    """One op.

    A stateful op's kernel gets a `runtime.Scope` before its inputs and returns a list of outputs.
    If other tasks wait for the op, `excuse` runs in place of a kernel that cannot: it gets the
    scope, the error and the attributes, and tells them.
    """

    name: str
    kernel: Callable[..., Any]
    rule: Callable[..., Any]
    stateful: bool = False
    excuse: Callable[..., None] | None = None
    # Whether tiny inputs and a tiny output are sure to take microseconds.
    scales_down: bool = True


OPS: dict[str, OpDef] = {}


def define(
    name: str, kernel: Callable[..., Any], rule: Callable[..., Any], **options: Any
) -> OpDef:
    """Add an op to the table."""
    if name in OPS:
        raise AlreadyExistsError(f"there is already an op called {name!r}")
    OPS[name] = OpDef(name, kernel, rule, **options)
    return OPS[name]


def find_op(name: str) -> OpDef:
    """Look an op up by a name that came from the wire."""
    if name not in OPS:
        raise NotFoundError(f"this worker has no op called {quoted(name)}{suggestion(name, OPS)}")
    return OPS[name]
